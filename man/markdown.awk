# Puts the page of the manual that the variable `source` names in place of @TEXT@ in a template.
# A table becomes a list, since a terminal is too narrow for it.

function inline(text,    done, link, target) {
	while (match(text, /\[[^]]*\]\([^)]*\)/)) {
		done = done substr(text, 1, RSTART - 1)
		link = substr(text, RSTART + 1, RLENGTH - 2)
		text = substr(text, RSTART + RLENGTH)
		target = link
		sub(/\]\(.*/, "", link)
		sub(/.*\]\(/, "", target)
		sub(/#.*/, "", target)
		done = done link (target == "" || target == link ? "" : " (" target ")")
	}
	text = escape(done text)
	while (sub(/`/, "\\fB", text))
		sub(/`/, "\\fR", text)
	return text
}

# The first cell is the term and the last its meaning. Those between are named by their column.
function print_row(line,    cells, count, i) {
	gsub(/^\| *| *\|$/, "", line)
	count = split(line, cells, / *\| */)
	if (++row == 1)
		split(line, columns, / *\| */)
	if (row <= 2)
		return
	print cells[1] == "" ? ".IP" : ".TP\n" inline(cells[1])
	for (i = 2; i < count; i++)
		if (cells[i] != "")
			print title(columns[i]) ": " inline(cells[i]) "\n.br"
	print (columns[count] ~ /^(meaning|notes)$/ ? "" : title(columns[count]) ": ") inline(cells[count])
}

function title(word) {
	return toupper(substr(word, 1, 1)) substr(word, 2)
}

function print_line(line) {
	if (line ~ /^#/) {
		end_example()
		if (sub(/^## /, "", line))
			print ".SH " toupper(line)
		else if (sub(/^### /, "", line))
			print ".SS " inline(line)
		fresh = 1
	} else if (line ~ /^\|/) {
		end_example()
		print_row(line)
		fresh = 0
	} else if (example(line, "    ")) {
		row = paragraph_is_due = 0
	} else if (line == "") {
		row = 0
		paragraph_is_due = !fresh
	} else {
		print (paragraph_is_due ? ".PP\n" : "") inline(line)
		fresh = paragraph_is_due = 0
	}
}

$0 == "@TEXT@" {
	while ((getline line <source) > 0)
		print_line(line)
	end_example()
	next
}
{ print }
