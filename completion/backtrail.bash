# shellcheck shell=bash
# Completion for backtrail and backtraild. The client knows the candidates: see client/support/complete.c.

_backtrail() {
	local program=${1/#\~\//$HOME/} candidate

	COMPREPLY=()
	while IFS=$'\t' read -r candidate _; do
		case $candidate in
		:files) _backtrail_paths -f "$2" ;;
		:directories) _backtrail_paths -d "$2" ;;
		*) COMPREPLY+=("$candidate") ;;
		esac
	done < <("$program" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}

_backtrail_paths() {
	compopt -o filenames 2>/dev/null
	mapfile -t -O ${#COMPREPLY[@]} COMPREPLY < <(compgen "$1" -- "$2")
}

complete -F _backtrail backtrail
complete -F _longopt backtraild
