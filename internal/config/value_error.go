package config

import (
	"fmt"
)

// valueError describes an invalid value: message states the problem, and fix how to correct it.
type valueError struct {
	message, fix string
}

func valueErrorf(fix, format string, args ...any) *valueError {
	return &valueError{message: fmt.Sprintf(format, args...), fix: fix}
}

// quoteTruncated quotes user input for a one-line message, truncated to 80 characters.
func quoteTruncated(text string) string {
	const maxLength = 80
	if len(text) > maxLength {
		return fmt.Sprintf("%.*q...", maxLength, text)
	}
	return fmt.Sprintf("%q", text)
}
