package redislock

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Instances of different releases must agree on who has which key.
func TestAssignmentNeverChanges(t *testing.T) {
	want := map[string][]string{"x": {"f", "b", "i"}, "y": {"a", "k", "d", "g"}, "z": {"h", "c", "j", "e"}}
	require.Equal(t, want, assign(strings.Fields("a b c d e f g h i j k"), []string{"x", "y", "z"}))
}
