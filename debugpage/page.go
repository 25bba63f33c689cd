package debugpage

import (
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

//go:embed page.html
var pageHTML string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"count":   func(n uint64) string { return humanize.Comma(int64(n)) },
	"bytes":   func(n int64) string { return humanize.IBytes(uint64(n)) },
	"percent": func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) },
	"words":   func(name string) string { return strings.ReplaceAll(name, "_", " ") },
	"expiry":  expiry,
}).Parse(pageHTML))

func expiry(seconds float64) string {
	d := time.Duration(math.Abs(seconds) * float64(time.Second)).Round(time.Millisecond)
	if d > 10*time.Second {
		d = d.Round(time.Second)
	}
	if seconds < 0 {
		return fmt.Sprintf("expired %v ago", d)
	}
	return fmt.Sprintf("expires in %v", d)
}
