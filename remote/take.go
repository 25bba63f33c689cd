package remote

import "github.com/nearcache/nearcache/internal/link"

// Take answers q from replies that came another way than through Read: the record's, then one for each token.
func (q *Query) Take(replies []link.Reply) {
	q.setRecord(&replies[0])
	for i := range q.Tokens {
		q.addToken(&replies[1+i])
	}
}
