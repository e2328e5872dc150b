# After help.awk: the man page of the command $PAGE, with $VERSION, $DATE and $DOCDIR.

function escaped(line) {
	gsub(/\\/, "\\e", line)
	gsub(/-/, "\\-", line)
	gsub(/~/, "\\(ti", line)
	return line ~ /^[.']/ ? "\\&" line : line
}

# What is typed as it stands is bold, and what stands for something else is in italics.
function syntax(line,    marked, word) {
	while (match(line, /[-A-Za-z]+/)) {
		word = substr(line, RSTART, RLENGTH)
		marked = marked substr(line, 1, RSTART - 1) (word ~ /^[A-Z]/ ? "\\fI" : "\\fB")
		marked = marked escaped(word) "\\fR"
		line = substr(line, RSTART + RLENGTH)
	}
	return marked line
}

function page_name(c) {
	return escaped(c == "" ? "greenboost" : "greenboost-" c)
}

function print_block(c, i,    body) {
	body = text[c, i]
	if (tag[c, i] != "") {
		print ".TP\n" syntax(tag[c, i])
	} else if (body ~ /^[A-Za-z]+:$/) {
		print ".SH " toupper(substr(body, 1, length(body) - 1))
		return
	} else if (i > 1) {
		print ".PP"
	}
	if (body != "")
		print escaped(body)
}

END {
	c = ENVIRON["PAGE"]
	summary = c == "" ? "Extend a GPU's VRAM with RAM" : about["", c]
	printf ".TH %s 1 %s \"GreenBoost %s\"\n.nh\n.ad l\n", toupper(page_name(c)),
		ENVIRON["DATE"], ENVIRON["VERSION"]
	print ".SH NAME\n" page_name(c) " \\- " escaped(tolower(substr(summary, 1, 1)) substr(summary, 2))
	print ".SH SYNOPSIS"
	for (i = 1; i <= usages[c]; i++)
		print (i > 1 ? ".br\n" : "") syntax(usage[c, i])
	print ".SH DESCRIPTION"
	if (c == "")
		print "Lets unmodified CUDA programs use more memory than the GPU has."
	for (i = 1; i <= blocks[c]; i++)
		print_block(c, i)
	print ".SH SEE ALSO"
	for (n = 1; n <= commands; n++)
		if (command[n] != c)
			print ".BR " page_name(command[n]) " (1),"
	print "and the manual in\n.IR \"" escaped(ENVIRON["DOCDIR"]) "\" ."
}
