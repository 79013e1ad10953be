package config

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"unicode"
)

// withEnvironment returns [Global] with the credentials from the environment, which replace its own as in the official driver.
func (r *reader) withEnvironment(global settings) settings {
	merged := settings{}
	maps.Copy(merged, global)
	for _, key := range []string{"user", "password"} {
		name := "VSPHERE_" + strings.ToUpper(key)
		value := r.getenv(name)
		if value == "" {
			continue
		}
		// A Secret that was made with `echo | base64` ends in a line break, and each wrong login counts towards a lock-out.
		if strings.ContainsFunc(value, unicode.IsControl) {
			r.err = cmp.Or(r.err, fmt.Errorf("%s: the variable %s holds a line break, a tab or another control character; remove it", r.path, name))
		}
		if own, ok := global[key]; ok && own.value != value {
			r.warn(own.position, "the variable %s replaces this %s; remove one of them", name, key)
		}
		merged[key] = entry{key: key, value: value}
	}
	return merged
}
