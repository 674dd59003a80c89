# What the other two scripts share.

function escape(text) {
	gsub(/\\/, "\\e", text)
	gsub(/-/, "\\-", text)
	gsub(/'/, "\\(aq", text)
	gsub(/…/, "...", text)
	sub(/^\./, "\\\\\\&.", text)
	return text
}

# Indented lines are shown as they are. Returns whether this line is one.
function example(line, indent,    indented) {
	indented = substr(line, 1, length(indent)) == indent
	if (indented && !in_example)
		print ".IP\n.EX"
	if (!indented && in_example && line != "")
		print ".EE\n.nh\n.PP"
	if (indented)
		print escape(substr(line, length(indent) + 1))
	else if (in_example && line == "")
		return 1
	return in_example = indented
}

function end_example() {
	if (in_example)
		print ".EE\n.nh"
	in_example = 0
}
