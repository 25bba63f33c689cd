package contrib_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

const root = "github.com/nearcache/nearcache/"

// unshipped matches the folders that no user's build reaches.
var unshipped = regexp.MustCompile(`/internal/(test|bench)/`)

// A contrib module is built against whichever release of the root module its user has, and only the root's public API
// stays from one to the next. That goes for the tests beside a package too, since a user's go mod tidy loads them.
func TestModulesNeedNothingOfTheRootsInternal(t *testing.T) {
	files := 0
	err := fs.WalkDir(os.DirFS("."), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || unshipped.MatchString(path) {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		module, _, _ := strings.Cut(path, "/")
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`) + "/"
			own := strings.HasPrefix(imported, root+"contrib/"+module+"/") && !unshipped.MatchString(imported)
			if strings.HasPrefix(imported, root) && strings.Contains(imported, "/internal/") && !own {
				t.Errorf("%s imports %s: use the public API, or move the test to the module's internal/test", path, spec.Path.Value)
			}
		}
		return nil
	})
	if err != nil || files < 10 {
		t.Fatalf("read %d files: %v", files, err)
	}
}
