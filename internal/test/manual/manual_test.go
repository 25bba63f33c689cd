// Package manual_test checks the repository's Markdown: its links, and the length of the manual.
package manual_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

// maxWords is the most that the README and docs/ may hold together, as wc -w counts.
const maxWords = 24_000

var (
	repository = os.DirFS("../../..")

	codeBlock   = regexp.MustCompile("(?ms)^```.*?^```$")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// pages returns the text of every Markdown file, by its path in the repository.
func pages(t *testing.T) map[string]string {
	all := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case path.Ext(name) == ".md":
			text, err := fs.ReadFile(repository, name)
			all[name] = string(text)
			return err
		}
		return nil
	})
	if err != nil || all["README.md"] == "" {
		t.Fatalf("cannot read the repository's pages: %v", err)
	}
	return all
}

// hasAnchor spells each heading's anchor as GitHub does.
func hasAnchor(page, anchor string) bool {
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestLinksLeadSomewhere(t *testing.T) {
	all := pages(t)
	for name, page := range all {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, match[1])
			} else if anchor != "" && !hasAnchor(all[target], anchor) {
				t.Errorf("%s links to %s, which has no such heading", name, match[1])
			}
		}
	}
}

func TestTheManualStaysShort(t *testing.T) {
	words := 0
	for name, page := range pages(t) {
		if name == "README.md" || strings.HasPrefix(name, "docs/") {
			words += len(strings.Fields(page))
		}
	}
	if words > maxWords {
		t.Errorf("the README and docs/ have %d words, over the limit of %d: cut what is repeated, or move details beside their code", words, maxWords)
	}
}
