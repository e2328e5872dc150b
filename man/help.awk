# Reads what --help prints, for the other scripts here. A line "@ NAME" comes before each command's
# text, and the name is empty for greenboost itself. For a command c it fills, counting from 1:
#
#   usage[c, i]     up to usages[c]: a form of the command line
#   text[c, i]      up to blocks[c]: a paragraph, a heading, or what is said of tag[c, i]
#   option[c, i]    up to options[c], with value[c, NAME] if it takes one
#   about[c, NAME]  the first sentence on an option or a word
#   words[c]        the fixed words that can come first, and words[c " " WORD] those after that
#   operand[c]      PROGRAM, FILE or nothing

function add_word(key, word) {
	if (!index(" " words[key] " ", " " word " "))
		words[key] = words[key] (words[key] == "" ? "" : " ") word
}

function add_words(key, choice,    list, count, i) {
	count = split(choice, list, "|")
	for (i = 1; i <= count; i++)
		add_word(key, list[i])
}

# Those of a choice such as auto|all|SIZE that are typed as they stand.
function literals(choice,    list, count, i, found) {
	count = split(choice, list, "|")
	for (i = 1; i <= count; i++)
		if (list[i] ~ /^[a-z]/)
			found = found (found == "" ? "" : " ") list[i]
	return found
}

function read_options(c, line, sentence,    pair) {
	while (match(line, /--[a-z][-a-z]*( [A-Za-z][A-Za-z|]*)?/)) {
		split(substr(line, RSTART, RLENGTH), pair, " ")
		line = substr(line, RSTART + RLENGTH)
		if (!((c, pair[1]) in about))
			option[c, ++options[c]] = pair[1]
		if (about[c, pair[1]] == "")
			about[c, pair[1]] = sentence
		if (2 in pair)
			value[c, pair[1]] = pair[2]
	}
}

function read_usage(c, line,    forms, count, i, part) {
	read_options(c, line, "")
	# Where there is a choice, the first form counts.
	if (operand[c] == "" && line ~ / PROGRAM/)
		operand[c] = "PROGRAM"
	else if (operand[c] == "" && line ~ / MODEL/)
		operand[c] = "FILE"
	if (c == "" || !sub("^greenboost " c " ", "", line))
		return
	gsub(/\[[^]]*\]/, "", line)
	count = split(line, forms, / \| /)
	for (i = 1; i <= count; i++) {
		split(forms[i], part, " ")
		if (part[1] !~ /^[a-z]/)
			continue
		add_words(c, part[1])
		if (part[2] ~ /^[a-z]/)
			add_words(c " " part[1], part[2])
	}
}

function read_entry(c, name, sentence) {
	sub(/\.( .*)?$/, "", sentence)
	if (name ~ /^-/) {
		read_options(c, name, sentence)
	} else if (name ~ /^[a-z][-a-z]*$/) {
		add_word(c, name)
		about[c, name] = sentence
	}
}

function start_block(kind) {
	state = kind
	blocks[c]++
}

function append(line) {
	sub(/^ +/, "", line)
	text[c, blocks[c]] = text[c, blocks[c]] (text[c, blocks[c]] == "" ? "" : " ") line
}

/^@/ { c = command[++commands] = $2; state = ""; next }
/^$/ { state = ""; next }
sub(/^usage:/, "") || (state == "usage" && /^ /) {
	state = "usage"
	sub(/^ +/, "")
	if (/^greenboost/)
		usage[c, ++usages[c]] = $0
	else
		usage[c, usages[c]] = usage[c, usages[c]] " " $0
	next
}
/^  [^ ]/ {
	start_block("entry")
	entry = substr($0, 3) "  "
	tag[c, blocks[c]] = substr(entry, 1, index(entry, "  ") - 1)
	sub(/ +$/, "", entry)
	append(substr(entry, length(tag[c, blocks[c]]) + 1))
	next
}
state == "" || (state == "entry" && /^[^ ]/) { start_block("paragraph") }
{ append($0) }

END {
	for (n = 1; n <= commands; n++) {
		c = command[n]
		for (i = 1; i <= usages[c]; i++)
			read_usage(c, usage[c, i])
		for (i = 1; i <= blocks[c]; i++)
			read_entry(c, tag[c, i], text[c, i])
		read_options(c, "--help", "Show the options")
	}
}
