# Functions for hooks, under the names that Enroot's library gives them.

common::fmt() { printf %s "$2"; }

# LEVEL MESSAGE, where a message of - is read from standard input.
common::log() {
    local line
    case ${2-} in
    '') ;;
    -) while IFS= read -r line; do printf '[%s] %b\n' "$1" "$line"; done >&2 ;;
    *) printf '[%s] %b\n' "$1" "$2" >&2 ;;
    esac
}

common::err() { common::log ERROR "$1"; exit 1; }
common::read() { read "$@" || true; }
common::readstrarray() { [ -z "$2" ] || mapfile -t "$1" <<<"$2"; }
common::chdir() { cd -- "$1" || common::err "cannot enter $1"; }
common::realpath() { realpath -- "$1" || common::err "cannot resolve $1"; }
common::mountpoint() { stat -L -c %m -- "$1"; }
common::mktmpdir() { mktemp -d "${ENROOT_TEMP_PATH:-/tmp}/$1.XXXXXXXXXX"; }
common::fixperms() { chmod -fR u+rX -- "$1"; find "$1" -type d -exec chmod -f u+w {} + || true; }
common::rmall() { chmod -fR u+rwX -- "$1" || true; rm -rf --one-file-system -- "$1"; }
common::jq() { jq "$@" || common::err "jq has failed"; }
common::curl() { curl --fail "$@" || [ -n "${CURL_IGNORE-}" ] || common::err "cannot fetch ${*: -1}"; }

# The host's entries for the user, who may appear as root here.
common::getpwent() { getent passwd "$(awk '{ print $2; exit }' /proc/self/uid_map)"; }
common::getgrent() { getent group "$(awk '{ print $2; exit }' /proc/self/gid_map)"; }

common::checkcmd() {
    local name
    for name; do
        type -- "$name" &>/dev/null || common::err "Command not found: $name"
    done
}

common::debarch() {
    local -A names=([x86_64]=amd64 [aarch64]=arm64 [ppc64le]=ppc64le)
    [ -n "${names[$1]-}" ] || common::err "unknown architecture $1"
    printf %s "${names[$1]}"
}

# Prints a file with each ${NAME} filled in.
common::envsubst() {
    local rest
    [ -f "$1" ] || return 0
    while IFS= read -r rest || [ -n "$rest" ]; do
        while [[ $rest =~ \$\{([[:alpha:]_][[:alnum:]_]*)\} ]]; do
            printf %s%s "${rest%%"${BASH_REMATCH[0]}"*}" "$(printenv "${BASH_REMATCH[1]}")"
            rest=${rest#*"${BASH_REMATCH[0]}"}
        done
        printf '%s\n' "$rest"
    done <"$1"
}

# Leaves only NAME=value lines in a file, without Enroot's own and without quotes around a value.
common::envfmt() {
    sed -i -nE -e 's/^\s*//; /^ENROOT_/d' -e "s/^(\w+)=['\"](.*)['\"]\s*$/\1=\2/" -e '/^[[:alpha:]_]\w*=/p' "$1"
}

# Prints a netrc file with each password that starts with $ expanded.
common::evalnetrc() {
    local words
    [ -f "$1" ] || return 0
    while read -ra words || [ ${#words[@]} -gt 0 ]; do
        [[ ${words[5]-} != \$* ]] || words=("${words[@]:0:5}" "$(sh -c "echo ${words[*]:5}")")
        printf '%s\n' "${words[*]-}"
    done <"$1"
}

# list|exec SUFFIX DIRECTORY
common::runparts() {
    local part
    for part in "$3"/*"$2"; do
        if [ "$1" = list ] && [ -e "$part" ]; then
            printf '%s\n' "$part"
        elif [ "$1" = exec ] && [ -x "$part" ]; then
            "$part" || common::err "$part failed (exit status: $?)"
        fi
    done
}
