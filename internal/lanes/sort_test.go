package lanes

import (
	"fmt"
	"testing"

	"github.com/walpipe/walpipe/format"
)

func partitionOf(key string, partitions int) int {
	rule := Rule{Key: []string{"id"}, Partitions: partitions}
	partition, _ := rule.partition([]format.Column{{Name: "id", Value: []byte(key)}}, nil)
	return partition
}

// Streams that users keep were split by this hash.
func TestKeysStayInTheirPartitions(t *testing.T) {
	var got []int
	for _, key := range []string{"1", "2", "3", "281474976710657", "shop-17", ""} {
		got = append(got, partitionOf(key, 64))
	}
	if want := "[30 12 57 22 55 0]"; fmt.Sprint(got) != want {
		t.Fatalf("got %v, want %s", got, want)
	}
}

func TestEqualKeysShareAPartition(t *testing.T) {
	for a, b := range map[string]string{"1.50": "1.5", "10.00": "10", "ab  ": "ab", "Émile": "éMILE"} {
		if partitionOf(a, 64) != partitionOf(b, 64) {
			t.Errorf("%q and %q are apart", a, b)
		}
	}
}

func TestRegularKeysSpreadEvenly(t *testing.T) {
	for _, step := range []int{1, 10, 1024} {
		var counts [8]int
		for i := range 8000 {
			counts[partitionOf(fmt.Sprint(i*step), len(counts))]++
		}
		for _, count := range counts {
			if count < 850 || count > 1150 {
				t.Fatalf("keys %d apart: %v", step, counts)
			}
		}
	}
}
