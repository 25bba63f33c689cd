# What the scripts that work with commits share. Source it at the top of the repository.

module=github.com/nearcache/nearcache

die() {
	echo "${0##*/}: $*" >&2
	exit 2
}

# pin_of DIR prints the version of the root module that the module in DIR requires.
pin_of() { awk -v module="$module" '$1 == module { print $2 }' "$1/go.mod"; }

# serve_history DIR makes a git repository of HEAD's history in DIR. From then on, go fetches the project's modules
# from there, the way it would from their host, and git can reach no host at all.
serve_history() {
	if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
		git fetch --quiet --unshallow || die "go cannot fetch from a shallow clone, and 'git fetch --unshallow' failed"
	fi
	git init --quiet --bare --initial-branch=main "$1"
	git --git-dir="$1" fetch --quiet --no-tags "$PWD" HEAD:refs/heads/main
	local n=${GIT_CONFIG_COUNT:-0} private
	private=$(go env GOPRIVATE)
	export "GIT_CONFIG_KEY_$n=url.file://$1.insteadOf" "GIT_CONFIG_VALUE_$n=https://$module" GIT_CONFIG_COUNT=$((n + 1))
	export GIT_ALLOW_PROTOCOL=file GOPRIVATE=$module${private:+,$private}
}

# check_pins fails unless contrib's modules and its go.work all name one commit, which HEAD's history has.
check_pins() {
	local mod pin
	for mod in contrib/*/go.mod; do
		pin=$(pin_of "${mod%/*}")
		grep -q -F "$module $pin =>" contrib/go.work || die "$mod requires $pin, and contrib/go.work another version: run scripts/pin"
		git merge-base --is-ancestor "${pin##*-}" HEAD 2>/dev/null ||
			die "$mod requires $pin, which is no commit in the history of HEAD: run scripts/pin"
	done
}
