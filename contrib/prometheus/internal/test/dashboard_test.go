package nearcacheprom_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

type dataSource struct{ Type, UID string }

type variable struct {
	Type, Name, Query string
	Datasource        dataSource
}

type panel struct {
	ID                       int
	Type, Title, Description string
	Datasource               dataSource
	GridPos                  struct{ X, Y, W, H int }
	Targets                  []struct {
		RefID, Expr, LegendFormat string
		Instant                   bool
	}
}

type dashboard struct {
	Templating struct{ List []variable }
	Panels     []panel
}

func readDashboard(t *testing.T) (d dashboard) {
	check(json.Unmarshal(read(t, "../../dashboard.json"), &d))
	if len(d.Panels) == 0 || len(d.Templating.List) < 2 {
		t.Fatal("the dashboard lacks its panels or its variables")
	}
	return d
}

func TestDashboardIsLaidOutAndNamesNoDataSource(t *testing.T) {
	d, chosen := readDashboard(t), dataSource{"prometheus", "${datasource}"}
	if first := d.Templating.List[0]; first != (variable{Type: "datasource", Name: "datasource", Query: "prometheus"}) {
		t.Errorf("the first variable is %+v", first)
	}
	for _, v := range d.Templating.List[1:] {
		if v.Datasource != chosen {
			t.Errorf("$%s asks %+v", v.Name, v.Datasource)
		}
	}
	area := func(p panel) image.Rectangle { g := p.GridPos; return image.Rect(g.X, g.Y, g.X+g.W, g.Y+g.H) }
	for i, p := range d.Panels {
		if p.Type != "row" && (p.Datasource != chosen || len(p.Targets) == 0 || p.Description == "") {
			t.Errorf("%s lacks the data source, a query or a description", p.Title)
		}
		if area(p).Empty() || area(p).Max.X > 24 ||
			slices.ContainsFunc(d.Panels[:i], func(other panel) bool { return other.ID == p.ID || area(other).Overlaps(area(p)) }) {
			t.Errorf("%s has no id or no place of its own", p.Title)
		}
	}
}

func TestOnPrometheus(t *testing.T) {
	binary := requirePrometheus(t)
	s, d := runPrometheus(t, binary, runFleet(t)), readDashboard(t)
	t.Run("each alert is raised by its fault", func(t *testing.T) { settles(t, func() error { return checkAlerts(s) }) })
	t.Run("each variable has choices", func(t *testing.T) { settles(t, func() error { return checkVariables(s, d) }) })
	t.Run("each query has an answer", func(t *testing.T) { settles(t, func() error { return checkQueries(s, d) }) })
}

// settles waits for the scrapes that a rate needs.
func settles(t *testing.T, problems func() error) {
	end := time.Now().Add(time.Minute)
	for err := problems(); err != nil; err = problems() {
		if time.Now().After(end) {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
	}
}

// checkAlerts takes a pending alert for raised: its fault lasts, so only the rule's "for" keeps it from firing.
func checkAlerts(s server) (problems error) {
	type alert struct{ Labels, Annotations map[string]string }
	data, err := ask[struct {
		Groups []struct {
			Rules []struct {
				Name, LastError string
				Alerts          []alert
			}
		}
	}](s, "rules", nil)
	if err != nil || len(data.Groups) != 1 || len(data.Groups[0].Rules) != len(causes) {
		return fmt.Errorf("want one group with a rule for each of the %d causes, got %+v, %w", len(causes), data, err)
	}
	for _, rule := range data.Groups[0].Rules {
		raisedBy := func(service string) int {
			return slices.IndexFunc(rule.Alerts, func(a alert) bool { return a.Labels["cache_service"] == service })
		}
		if at := raisedBy(causes[rule.Name]); at < 0 {
			problems = errors.Join(problems, fmt.Errorf("%s is not raised by the service %q. %s", rule.Name, causes[rule.Name], rule.LastError))
		} else if summary := rule.Alerts[at].Annotations["summary"]; !strings.Contains(summary, causes[rule.Name]) || hasGap.MatchString(summary) {
			problems = errors.Join(problems, fmt.Errorf("%s says %q", rule.Name, summary))
		}
		if raisedBy("shop") >= 0 && rule.Name != "NearcacheSlowPropagation" { // a busy machine is slow
			problems = errors.Join(problems, fmt.Errorf("%s is raised by a healthy service", rule.Name))
		}
	}
	return problems
}

var (
	hasGap      = regexp.MustCompile(`^ |  | $|<`) // where a template has failed, or named no label
	labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	legendLabel = regexp.MustCompile(`{{(\w+)}}`)
)

// choose fills in variables as Grafana does.
func choose(query, service, instance, cache string) string {
	return strings.NewReplacer("$service", service, "$instance", instance, "$cache", cache, "$__rate_interval", "1m", "$__range", "3h").Replace(query)
}

func checkVariables(s server, d dashboard) (problems error) {
	for _, v := range d.Templating.List[1:] {
		parts := labelValues.FindStringSubmatch(choose(v.Query, "shop", "", ""))
		if parts == nil {
			return fmt.Errorf("$%s is not of label_values", v.Name)
		}
		got, err := ask[[]string](s, "label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}})
		if want := map[string]int{"service": 6, "instance": 3, "cache": 1}[v.Name]; err != nil || len(got) != want {
			problems = errors.Join(problems, fmt.Errorf("$%s offers %q, want %d choices", v.Name, got, want), err)
		}
	}
	return problems
}

// checkQueries wants numbers for a healthy service, so that an empty panel never has to be read as good news.
func checkQueries(s server, d dashboard) (problems error) {
	for _, p := range d.Panels {
		for _, target := range p.Targets {
			report := func(format string, args ...any) {
				problems = errors.Join(problems, fmt.Errorf("%s, query %s: %s", p.Title, target.RefID, fmt.Sprintf(format, args...)))
			}
			for _, cache := range []string{".*", "(product|menu)"} {
				samples, err := s.query(choose(target.Expr, "shop", ".*", cache), target.Instant)
				if err != nil || len(samples) == 0 {
					report("no answer for the caches %s: %v", cache, err)
				}
				for _, sample := range samples {
					if math.IsNaN(sample.value) || math.IsInf(sample.value, 0) || sample.value < 0 {
						report("got %v", sample)
					}
					for _, label := range legendLabel.FindAllStringSubmatch(target.LegendFormat, -1) {
						if sample.labels[label[1]] == "" {
							report("the legend names %s, but got %v", label[1], sample)
						}
					}
				}
			}
			for _, nobody := range [][2]string{{"nobody", ".*"}, {"shop", "nobody"}} {
				if samples, _ := s.query(choose(target.Expr, nobody[0], nobody[1], ".*"), target.Instant); len(samples) > 0 {
					report("the service and instance %q do not narrow it", nobody)
				}
			}
		}
	}
	return problems
}
