package config

import (
	"fmt"
	"io"
)

const redacted = "[redacted]"

// Secret is a string that hides itself from fmt, JSON and klog.
// fmt cannot call methods on an unexported struct field, so never print a struct that holds one that way.
type Secret string

// Reveal returns the text itself.
func (s Secret) Reveal() string { return string(s) }

func (Secret) String() string { return redacted }

// Format covers the verbs that bypass String, such as %#v and %d.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText covers JSON and YAML.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }
