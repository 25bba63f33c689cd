package pgcdc_test

import (
	"testing"

	"github.com/nearcache/nearcache/contrib/pgcdc"
)

const articles = `
	CREATE TABLE articles (
		id int PRIMARY KEY, title text, score float8 NOT NULL DEFAULT 0.1, body text, category text DEFAULT 'toys',
		views int DEFAULT 0, version bigint NOT NULL DEFAULT 1);
	ALTER TABLE articles ALTER body SET STORAGE EXTERNAL;
	INSERT INTO articles (id, body) SELECT generate_series(1, 3), repeat('b', 10000);
	ALTER ROLE postgres SET extra_float_digits = -10;`

func articleRule(columns ...string) pgcdc.Rule {
	return pgcdc.Rule{Table: "articles", Cache: "article", Key: []string{"id"}, Columns: columns}
}

func TestUpdateOfOtherColumnsInvalidatesNothing(t *testing.T) {
	w := newWorld(t, articles)
	rule := articleRule("title", "score", "body")
	rule.Version = "version"
	f := w.follow(rule,
		pgcdc.Rule{Table: "articles", Cache: "list", Namespaces: []string{"category:{category}"}, Columns: []string{"title"}},
		pgcdc.Rule{Table: "articles", Cache: "whole", Columns: []string{"version"}})
	rows, lists, whole := watchKeys(w, "article", five...), watchLists(w, 0, "toys", "books"), watchKeys(w, "whole", 1)

	w.change("UPDATE articles SET views = views + 1, title = title, body = body || ''")
	rows.lost()
	lists.lost()
	whole.lost()
	if s := f.Stats(); s.Changes != 0 {
		t.Fatalf("stats are %+v", s)
	}

	w.change("UPDATE articles SET views = views + 1, version = version + 1")
	rows.lost()
	lists.lost()
	whole.lost(1)

	w.change("UPDATE articles SET title = '' WHERE id = 1") // from NULL
	rows.lost(1)
	lists.lost("toys")

	w.change("UPDATE articles SET score = score + 1e-16 WHERE id = 2; UPDATE articles SET body = body || 'b' WHERE id = 3")
	rows.lost(2, 3)
	lists.lost()

	w.change("UPDATE articles SET id = 4 WHERE id = 1; UPDATE articles SET category = 'books' WHERE id = 2")
	rows.lost(1, 4)
	lists.lost("toys", "books")

	w.change("INSERT INTO articles (id) VALUES (5); DELETE FROM articles WHERE id = 3")
	rows.lost(3, 5)

	w.change("ALTER TABLE articles RENAME title TO heading; UPDATE articles SET views = 9 WHERE id = 2")
	rows.lost(2)
}

func TestColumnsInAnIdentityIndex(t *testing.T) {
	w := newWorld(t, articles+"ALTER TABLE articles ALTER id ADD GENERATED ALWAYS AS IDENTITY")
	w.refusal(w.options(articleRule("score")), `ON public.articles ("id", "score")`)
	w.follow(articleRule("score"))
	rows := watchKeys(w, "article", five...)
	w.change("UPDATE articles SET views = 1; UPDATE articles SET score = 2 WHERE id = 2")
	rows.lost(2)
}

func TestColumnsThatTheLogCannotCompareInvalidate(t *testing.T) {
	w := newWorld(t, articles+"CREATE PUBLICATION nearcache FOR TABLE articles")
	large := articleRule("body")
	large.Cache = "body"
	opts := w.options(articleRule("title"), large)
	logs := w.logOf(&opts)
	w.run(w.newFollower(opts)).until("it is active", active)
	if logs("lacks some of the rule's Columns") != 1 {
		t.Error("no warning that Columns does not work")
	}
	rows, bodies := watchKeys(w, "article", five...), watchKeys(w, "body", five...)

	w.change("UPDATE articles SET views = 1 WHERE id = 1; UPDATE articles SET title = 'new' WHERE id = 2")
	rows.lost(1, 2)
	bodies.lost() // the log says of a large value that it did not change

	w.change("UPDATE articles SET title = NULL, body = NULL, id = 4 WHERE id = 2; UPDATE articles SET body = NULL WHERE id = 3")
	rows.lost(2, 3, 4)
	bodies.lost(2, 3, 4)
}
