# shellcheck shell=bash
# Completion for greenboost. The table at the end is made from its --help.

_greenboost_offer() {
	local how=(-W "$1")

	case $1 in
	FILE) how=(-f) ;;
	DIR) how=(-d) ;;
	PROGRAM) how=(-c) ;;
	esac
	[[ ${how[0]} == -W ]] || compopt -o filenames
	mapfile -t COMPREPLY < <(compgen "${how[@]}" -- "$2")
}

_greenboost() {
	local key='' pending='' word i

	for ((i = 1; i < COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		if [[ $pending ]]; then
			# Bash makes three words of --name=value.
			[[ $word == = ]] || pending=
		elif [[ $word == -?* ]]; then
			! _greenboost_after "${key%% *} $word" >/dev/null || pending=$word
		elif [[ $(_greenboost_after "$key") == FILE ]]; then
			continue
		elif [[ $(_greenboost_after "$key") != PROGRAM ]]; then
			key+=${key:+ }$word
		else
			# The rest of the line is the program's, which bash-completion may know.
			if declare -F _command_offset >/dev/null; then
				_command_offset "$i"
			else
				_greenboost_offer FILE "$2"
			fi
			return
		fi
	done
	if [[ $pending ]]; then
		key="${key%% *} $pending"
	elif [[ $2 == -* ]]; then
		key="${key%% *} -"
	fi
	_greenboost_offer "$(_greenboost_after "$key")" "$2"
}

complete -F _greenboost greenboost
