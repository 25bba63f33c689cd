package doctor

import (
	"context"
	"fmt"
	"strings"
)

// tryWait asks for what a strict write needs to wait for replicas.
func (e *exam) tryWait(ctx context.Context) error {
	if !e.Strict {
		return nil
	}
	const effect = "so strict writes do not wait for replicas, and a failover can undo one that has returned"
	for _, words := range [][]any{{"info", "replication"}, {"wait", 0, 1}} {
		cmd := e.rdb.Do(ctx, words...)
		name, err := strings.ToUpper(cmd.Name()), cmd.Err()
		switch judge(err) {
		case allowed:
			continue
		case silent:
			return err
		case forbidden:
			e.report(Warning, fmt.Sprintf("The ACL forbids %s, %s.", name, effect), grant(e.user, "+info", "+wait"))
		default:
			e.report(Warning, fmt.Sprintf("The server refuses %s (%v), %s.", name, err, effect))
		}
		break
	}
	return nil
}
