#compdef backtrail backtraild
# The client knows the candidates: see client/support/complete.c.

if [[ $service == backtraild ]]; then
	_gnu_generic
	return
fi

local line program=${(Q)words[1]/#\~\//$HOME/}
local -a lines candidates
local -i ret=1

lines=(${(f)"$($program --complete "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
compset -P 1 '--*='
for line in $lines; do
	case $line in
	:files) _files && ret=0 ;;
	:directories) _files -/ && ret=0 ;;
	*) candidates+=("${${${line//\\/\\\\}%$'\t'}/$'\t'/:}") ;;
	esac
done
_describe -V backtrail candidates && ret=0
return ret
