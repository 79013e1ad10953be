package vsphere

import "regexp"

var uuidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// isUUID reports whether id has the form of a node, volume or snapshot UUID, in lower case.
func isUUID(id string) bool { return uuidPattern.MatchString(id) }
