package config

import "strings"

// FindClosestMatch returns the element of candidates with the smallest case-insensitive edit
// distance to word. It returns false if none is close enough for word to be a likely misspelling.
func FindClosestMatch(word string, candidates []string) (string, bool) {
	best, limit := "", min(1+len(word)/5, 3)
	for _, candidate := range candidates {
		if len(word) > len(candidate)+limit || len(candidate) > len(word)+limit {
			continue
		}
		if d := computeEditDistance(strings.ToLower(word), strings.ToLower(candidate)); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best, best != ""
}

// suggestChoice returns a fix message for an invalid word: the closest of choices, or else all of
// them.
func suggestChoice(word string, choices ...string) string {
	if suggestion, ok := FindClosestMatch(word, choices); ok {
		return formatSuggestion(suggestion)
	}
	return "use one of " + strings.Join(choices, ", ")
}

func formatSuggestion(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quoteTruncated(word)
	}
	return "did you mean " + strings.Join(quoted, " or ") + "?"
}

// computeEditDistance returns the number of insertions, deletions, substitutions and adjacent
// transpositions that transform a into b (optimal string alignment distance).
func computeEditDistance(a, b string) int {
	secondPreviousRow, previousRow, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		secondPreviousRow, previousRow, row = previousRow, row, secondPreviousRow
		row[0] = i + 1
		for j := range len(b) {
			substitutionCost := previousRow[j]
			if a[i] != b[j] {
				substitutionCost++
			}
			row[j+1] = min(substitutionCost, previousRow[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], secondPreviousRow[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
