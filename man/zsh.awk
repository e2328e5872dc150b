# After help.awk: completion for zsh.

function quoted(line) {
	gsub(/'/, "'\"'\"'", line)
	return "'" line "'"
}

function specification(c, name,    takes, sentence, action) {
	sentence = about[c, name]
	gsub(/[][]/, "", sentence)
	if (sentence !~ /^(Default:|$)/)
		sentence = "[" sentence "]"
	else
		sentence = ""
	if (!((c, name) in value))
		return quoted(name sentence)
	takes = value[c, name]
	action = literals(takes) == "" ? " " : "(" literals(takes) ")"
	if (takes ~ /^(FILE|PATH|DIR)$/)
		action = takes == "DIR" ? "_files -/" : "_files"
	return quoted(name "=" sentence ":" takes ":" action)
}

function print_words(c,    list, count, i) {
	print "\t\tchoices=("
	count = split(words[c], list, " ")
	for (i = 1; i <= count; i++)
		print "\t\t\t" quoted(list[i] (about[c, list[i]] == "" ? "" : ":" about[c, list[i]]))
	print "\t\t)"
	for (i = 1; i <= count; i++)
		if ((c " " list[i]) in words)
			print "\t\t[[ $words[2] != " list[i] " ]] || second=(" words[c " " list[i]] ")"
}

END {
	print "#compdef greenboost\n# Made from greenboost --help.\n"
	print "_greenboost_program() {\n\tif [[ $words[1] == -- ]]; then"
	print "\t\tshift words\n\t\t((CURRENT--))\n\tfi\n\t_normal\n}\n"
	print "local command\nlocal -a choices second\n"
	print "if ((CURRENT > 2)); then\n\tcommand=$words[2]\n\tshift words\n\t((CURRENT--))\nfi\n"
	print "case $command in"
	for (n = 1; n <= commands; n++) {
		c = command[n]
		print "\t" quoted(c) ")"
		if (words[c] != "")
			print_words(c)
		printf "\t\t_arguments -S%s", operand[c] == "PROGRAM" ? " -A '-*'" : ""
		for (i = 1; i <= options[c]; i++)
			printf " \\\n\t\t\t%s", specification(c, option[c, i])
		if (operand[c] == "PROGRAM")
			printf " \\\n\t\t\t'*::program:_greenboost_program'"
		else if (operand[c] == "FILE")
			printf " \\\n\t\t\t'*:file:_files'"
		else if (words[c] != "")
			printf " \\\n\t\t\t':word:{_describe word choices}' \"::word:($second)\""
		print "\n\t\t;;"
	}
	print "esac"
}
