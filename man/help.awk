# Fills in a page's template from its program's --help. The variable `program` is its path.
#
#   @OPTIONS@   the options of the program
#   @VERBS@     a section for each verb, less the options that the program has listed

function read_help(arguments, lines,    command, count) {
	command = "LC_ALL=C.UTF-8 '" program "' " arguments " --help"
	while ((command | getline lines[count + 1]) > 0)
		count++
	if (close(command) != 0 || !count) {
		print "cannot run " command >"/dev/stderr"
		exit 1
	}
	return count
}

# Splits "  -o, --output=FILE   Write here" into `term`, `meaning` and the `flag` --output.
function is_item(line) {
	if (!match(line, /^  (-[a-z], )?--[a-z-]+(=[^ ]+| [A-Z][^ ]*)? +[^ ']/) &&
	    !match(line, /^  [a-z][a-z-]*  +[^ ]/))
		return 0
	term = substr(line, 3, RLENGTH - 3)
	meaning = substr(line, RLENGTH)
	sub(/ +$/, "", term)
	flag = match(term, /--[a-z-]+/) ? substr(term, RSTART, RLENGTH) : ""
	return 1
}

function print_item() {
	end_example()
	print ".TP\n\\fB" escape(term) "\\fR\n" escape(meaning)
}

function print_options(    lines, count, i) {
	count = read_help("", lines)
	for (i = 1; i <= count; i++)
		if (is_item(lines[i]) && flag) {
			print_item()
			is_global[flag] = 1
		}
}

function print_new_option(verb) {
	if (!is_global[flag] && !shown[verb, flag]++)
		print_item()
}

# The formats that the worker writes have options of their own.
function print_worker_options(verb,    lines, count, i) {
	count = read_help(verb " --format=bundle", lines)
	for (i = 1; i <= count; i++)
		if (is_item(lines[i]) && flag)
			print_new_option(verb)
}

function print_verb(verb,    lines, count, i, usage, in_details) {
	count = read_help(verb, lines)
	usage = substr(lines[2], 3)
	sub(/ \[OPTION[^ ]*\]/, "", usage)
	print ".SS \"" escape(usage) "\"\n" escape(lines[4]) "."
	for (i = 6; i <= count; i++) {
		if (is_item(lines[i]) && flag && !in_details) {
			print_new_option(verb)
		} else if (lines[i] == "" && lines[i + 1] !~ / Options:$/ && !in_details) {
			if (shown[verb, "--format"])
				print_worker_options(verb)
			in_details = 1
			if (i < count)
				print ".PP"
		} else if (in_details && is_item(lines[i]) && !flag) {
			print_item()
		} else if (in_details && !example(lines[i], "  ") && (lines[i] != "" || i < count)) {
			print lines[i] == "" ? ".PP" : escape(lines[i])
		}
	}
	end_example()
}

function print_verbs(    lines, count, i) {
	count = read_help("", lines)
	for (i = 1; i <= count; i++)
		if (is_item(lines[i]) && !flag)
			print_verb(term)
}

$0 == "@OPTIONS@" { print_options(); next }
$0 == "@VERBS@" { print_verbs(); next }
{ print }
