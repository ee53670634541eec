// The shell scripts that keep a guest's copy of a repository. They run in the guest, so nothing that they print is trusted.

/** Hooks, signing and automatic upkeep are the agent's business, and must not stall a transfer. */
const GIT = `
command -v git >/dev/null || { echo 'the guest has no git' >&2; exit 1; }
export LC_ALL=C
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor= -c commit.gpgSign=false -c gc.auto=0 "$@"; }`;

/**
 * Turns the bundle on stdin into ~/repo, with `start` checked out over `base` as uncommitted work, and prints its path.
 * Refs under refs/outkey/shallow/ name the commits at which a shallow history ends.
 */
export const IMPORT = `${GIT}
base=$1 start=$2 branch=$3 subfolder=$4 format=$5
[ ! -e repo ] || { echo "$PWD/repo exists already" >&2; exit 1; }
rm -rf .outkey-repo
git init -q --template= --object-format="$format" --initial-branch="$branch" .outkey-repo
cd .outkey-repo
printf '[user]\\n\\tname = Agent\\n\\temail = agent@outkey.invalid\\n' >>.git/config
git bundle unbundle /dev/stdin >.git/list
while read -r id ref; do
  case $ref in
    refs/outkey/shallow/*) echo "$id" >>.git/shallow ;;
    *) printf 'create %s %s\\n' "$ref" "$id" ;;
  esac
done <.git/list >.git/updates
git update-ref --stdin <.git/updates
git read-tree -u --reset "$start"
# A file that was committed with other line ends than its attributes now ask for would count as changed.
git diff --name-only >.git/list
if [ -s .git/list ]; then
  mkdir .git/info
  sed -E 's|^"?(.*[^"])"?$|"/\\1" -text|' .git/list >.git/info/attributes
fi
if [ "$start" != "$base" ]; then
  # Two kinds of entry must stay staged, or they would come back as reverted: submodules, and files that are ignored.
  git ls-files -z --cached --ignored --exclude-standard >.git/list
  git ls-files --stage | sed -n '/^160000/p' >.git/updates
  if [ -n "$base" ]; then git read-tree --reset "$base"; else git read-tree --empty; fi
  git update-index --add -z --stdin <.git/list
  git ls-files --stage | sed -n 's/^160000/0/p' | cat - .git/updates | git update-index --index-info
fi
rm .git/list .git/updates
mkdir -p "./$subfolder"
cd ..
mv .outkey-repo repo
echo "$PWD/repo"`;

/**
 * Commits the work tree to refs/outkey/work, and leaves the agent's index and branch alone. The date is fixed, so that
 * the same work gives the same commit. It prints that commit, its tree, and each branch, stash or work tree with other work.
 */
export const COMMIT = `${GIT}
path=$1 base=$2 start=$3 date=$4
cd "$path"
[ -d .git ] || { echo "$path is no longer a repository" >&2; exit 1; }
export GIT_INDEX_FILE="$PWD/.git/outkey-index-$$"
trap 'rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.log"' EXIT
copy_index() { if [ -e .git/index ]; then cp -p .git/index "$GIT_INDEX_FILE"; else rm -f "$GIT_INDEX_FILE"; fi; }
copy_index
if ! git add -A 2>"$GIT_INDEX_FILE.log" || { [ -s "$GIT_INDEX_FILE.log" ] && grep -q 'embedded git' "$GIT_INDEX_FILE.log"; }; then
  # Git would drop the files of a nested repository. With an entry below it, it takes that folder for an ordinary one.
  copy_index
  empty=$(git hash-object -w --stdin </dev/null)
  for depth in 1 2 3 4; do
    git ls-files --others --exclude-standard |
      sed -nE "s|^(.*)/(\\"?)\\$|100644 $empty\\t\\1/.outkey-nested\\2|p" | git update-index --index-info
  done
  git add -A
fi
tree=$(git write-tree)
parent=$(git rev-parse -q --verify HEAD || true)
[ "$parent" != "$base" ] || parent=$start
if [ -n "$parent" ] && [ "$tree" = "$(git rev-parse "$parent^{tree}")" ]; then
  work=$parent
else
  export GIT_AUTHOR_DATE="$date" GIT_COMMITTER_DATE="$date"
  work=$(git -c user.name=Agent -c user.email=agent@outkey.invalid \\
    commit-tree \${parent:+-p "$parent"} -m 'Uncommitted work from the sandbox' "$tree")
fi
git update-ref refs/outkey/work "$work"
printf '%s\\n' "$work" "$tree"
git for-each-ref --count=100 --no-merged="$work" \${base:+--no-merged="$base"} --format='%(refname:short)' refs/heads refs/stash
[ ! -d .git/worktrees ] || git worktree list --porcelain | sed -n '2,$s/^worktree //p' | while read -r other; do
  [ -d "$other" ] || continue
  edits=$(unset GIT_INDEX_FILE; git -C "$other" status --porcelain; git -C "$other" rev-list -1 HEAD "^$work" \${base:+"^$base"})
  [ -z "$edits" ] || echo "the work tree $other"
done`;

/** Prints a bundle of `work` and `start` that needs `base`. Git's own command would refuse to write an empty one. */
export const EXPORT = `${GIT}
path=$1 work=$2 start=$3 base=$4
cd "$path"
git rev-parse -q --verify "$work^{object}" >/dev/null && git rev-parse -q --verify "$start^{object}" >/dev/null ||
  { echo 'its repository has lost what it started from' >&2; exit 1; }
if [ \${#work} = 40 ]; then echo '# v2 git bundle'; else printf '# v3 git bundle\\n@object-format=sha256\\n'; fi
[ -z "$base" ] || echo "-$base"
printf '%s refs/outkey/work\\n%s refs/outkey/start\\n\\n' "$work" "$start"
printf '%s\\n' "$work" "$start" \${base:+"^$base"} | git pack-objects -q --revs --stdout --delta-base-offset`;

/** Prints the patch between two trees. Without renames, each file's header names one path twice. */
export const DIFF = `${GIT}
path=$1 before=$2 after=$3
cd "$path"
git -c core.quotePath=false diff-tree -r -p --no-renames --no-ext-diff --no-textconv "$before" "$after"`;
