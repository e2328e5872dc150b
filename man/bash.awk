# After help.awk: the table that completion.bash reads.

function row(key, answer) {
	printf "\t'%s') echo '%s' ;;\n", key, answer
}

END {
	print "\n# What can follow $1, where a last word of - asks for the options."
	print "_greenboost_after() {\n\tcase $1 in"
	for (n = 1; n <= commands; n++) {
		c = command[n]
		row(c, operand[c] != "" ? operand[c] : words[c])
		count = split(words[c], list, " ")
		for (i = 1; i <= count; i++)
			if ((c " " list[i]) in words)
				row(c " " list[i], words[c " " list[i]])
		names = ""
		for (i = 1; i <= options[c]; i++) {
			name = option[c, i]
			names = names (i > 1 ? " " : "") name
			if (!((c, name) in value))
				continue
			takes = value[c, name]
			sub(/^PATH$/, "FILE", takes)
			row(c " " name, takes ~ /^(FILE|DIR)$/ ? takes : literals(takes))
		}
		row(c " -", names)
	}
	print "\t*) false ;;\n\tesac\n}"
}
