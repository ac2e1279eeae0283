#!/bin/bash
# Undoes one plan of `stackcheck fix --apply`. It may be run again: each step is taken only once.
set -euo pipefail
shopt -s dotglob nullglob
export LC_ALL=C
here=$(dirname "$(realpath "$0")")
step=0

# Waits for any other run that is changing this folder.
lock() {
    local descriptor
    exec {descriptor}<"$1"
    flock "$descriptor"
}

# Starts the next step, and fails if an earlier run has taken it.
is_pending() {
    step=$((step + 1))
    [[ ! -e $here/step-$step.done ]]
}

mark_done() {
    : >"$here/step-$step.done"
}

# Replaces FILE in one step with what is on standard input, keeping its mode and any link to it.
replace() {
    local file staged
    # `set -e` does not reach a function whose status is tested.
    file=$(realpath -m -- "$1") &&
        staged=$(mktemp -- "$file.XXXXXX") &&
        cp -p -- "$file" "$staged" &&
        cat >"$staged" &&
        mv -- "$staged" "$file"
}

# leave FILE WHERE
# Stops at a file that has to be put back by hand.
leave() {
    printf '%s has been edited %s, so it is left as it is.\n' "$1" "$2" >&2
    echo 'Change that back, then run this script again for the remaining steps.' >&2
    mark_done
    exit 1
}

# revert FILE EDITED ORIGINAL
# Takes one of the plan's edits out of a file, and keeps any that were made since.
revert() {
    local text rest
    text=$(cat -- "$1" && echo .)
    text=${text%.}
    rest=${text/"$2"/}
    if [[ $rest == "$text" || $rest == *"$2"* ]]; then
        leave "$1" "$(printf 'where the plan put %q for %q' "$2" "$3")"
    fi
    printf %s "${text/"$2"/"$3"}" | replace "$1"
}

# restore FILE SHA256
# Puts back the copy of a file that an installer rewrote, unless the file has changed since.
restore() {
    [[ $(sha256sum <"$1") == "$2 "* ]] && replace "$1" <"$here/${1##*/}"
}

refuse() {
    printf '%s\nNothing was changed.\n' "$1" >&2
    exit 1
}

# expect SITE PATTERN [FOLDER]...
# Stops if a package's metadata, which PATTERN finds, is in none of the FOLDERs that the plan knew.
expect() {
    local found
    [[ -e $here/new-files ]] || return 0
    [[ -d $here/old ]] || refuse "$here/old is gone, and it had the old files."
    [[ -d $1 ]] || refuse "$1 is gone, so this is no longer the environment that the plan changed."
    while IFS= read -r -d '' found; do
        [[ " ${*:3} " == *" $found "* ]] ||
            refuse "${found%.dist-info} was installed after the plan. To undo the plan, uninstall that first."
    done < <(find "$1" -maxdepth 1 -iname "$2" -printf '%f\0')
}

# Deletes the new releases' files, and copies each file under `old` to the path that it has there.
swap_files() {
    local folder entries
    [[ -e $here/new-files ]] || return 0
    xargs -0 rm -f -- <"$here/new-files"
    xargs -0 rm -rf -- <"$here/new-metadata"
    # Hard links are made at once, but only within one file system.
    cp -RP --remove-destination --link -- "$here/old/." / 2>/dev/null ||
        cp -RP --remove-destination -- "$here/old/." /
    # Python would import an empty folder as a namespace package.
    while IFS= read -r -d '' folder; do
        entries=("$folder"/*)
        if [[ ${entries[*]:-$folder/__pycache__} == "$folder/__pycache__" ]]; then
            rm -rf -- "$folder"
        fi
    done <"$here/new-folders"
    rm -rf -- "$here"/{new-files,old}
}

# The steps of the plan:
