package code

import "regexp"

var (
	importLine = regexp.MustCompile(`(?m)^[ \t]*(?:import|from)\s.*$`)
	word       = regexp.MustCompile(`[\pL\pN_]+`)
)

// PlainRevision is the least Similarity at which one program is taken for a revision of another.
const PlainRevision = 0.45

// Similarity is the share, from 0 to 1, of their words and pairs of words that two programs have in common.
// Imports are left out, since unrelated programs share them.
func Similarity(a, b string) float64 {
	features := func(source string) (counts map[[2]string]int, total int) {
		counts = map[[2]string]int{}
		words := word.FindAllString(importLine.ReplaceAllString(source, ""), -1)
		if len(words) == 0 {
			words = word.FindAllString(source, -1)
		}
		previous := "^"
		for _, w := range words {
			counts[[2]string{"", w}]++
			counts[[2]string{previous, w}]++
			previous = w
		}
		return counts, 2 * len(words)
	}
	first, firstTotal := features(a)
	second, secondTotal := features(b)
	shared := 0
	for feature, count := range first {
		shared += min(count, second[feature])
	}
	return 2 * float64(shared) / float64(max(firstTotal+secondTotal, 1))
}
