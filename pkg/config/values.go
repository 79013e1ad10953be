package config

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gopkg.in/gcfg.v1/types"
)

const (
	maxClusterID = 64 // as in the official driver
	maxSnapshots = 32 // vSphere's longest chain
)

// reader converts entries to values. It keeps the first error, so that its callers need not check each step.
// An absent entry converts to the zero value.
type reader struct {
	path     string
	getenv   func(name string) string
	onlyOne  bool // a second vCenter is an error
	err      error
	warnings []string
}

func (r *reader) fail(at position, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s: %w", at, fmt.Errorf(format, args...))
	}
}

func (r *reader) warn(at position, format string, args ...any) {
	r.warnings = append(r.warnings, at.String()+": "+fmt.Sprintf(format, args...))
}

// falseQuotes matches a value in quotes that gcfg does not know, and so keeps.
var falseQuotes = regexp.MustCompile(`^['‘“„].*['’”“]$`)

// invisible says whether a character shows as a plain space, or as nothing, without being a plain space.
func invisible(c rune) bool { return c != ' ' && unicode.In(c, unicode.Z, unicode.Cf) }

func (r *reader) text(e entry) string {
	value := strings.TrimSpace(e.value)
	switch {
	case strings.ContainsFunc(e.value, unicode.IsControl):
		// "DOMAIN\name" is valid, and holds a line break.
		r.fail(e.position, "%s holds a line break, a tab or another control character; %s", e.key, quotingRule)
	case falseQuotes.MatchString(strings.TrimSpace(e.literal)):
		r.fail(e.position, `%s is in single or curly quotes; use straight double quotes (")`, e.key)
	}
	return value
}

// checkPasswordQuoting refuses the forms that gcfg would change in silence: each wrong login counts towards a lock-out.
func (r *reader) checkPasswordQuoting(e entry) {
	switch {
	case e.comment == commentTouching, e.comment == commentApart && e.literal == "":
		r.fail(e.position, "password is cut short by # or ;, which start a comment; %s", quotingRule)
	case !e.quoted() && strings.ContainsAny(e.literal, `"\`):
		r.fail(e.position, "password has a stray backslash or quote; %s", quotingRule)
	case strings.ContainsFunc(e.value, unicode.IsControl):
		r.fail(e.position, "password holds a line break, a tab or another control character; %s", quotingRule)
	case !e.quoted() && e.comment == commentApart:
		r.warn(e.position, "the text from # or ; onwards is a comment; if it is part of the password, %s", quotingRule)
	case falseQuotes.MatchString(e.literal):
		r.warn(e.position, "single or curly quotes count as part of the password; %s", quotingRule)
	}
}

// list keeps the order and any repeats, since neighbouring items may be the parts of one name with a comma.
func (r *reader) list(e entry) []string {
	var items []string
	for item := range strings.SplitSeq(r.text(e), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (r *reader) number(e entry, low, high int) int {
	text := r.text(e)
	if text == "" {
		return 0
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < low || n > high {
		r.fail(e.position, "%s must be a whole number from %d to %d", e.key, low, high)
	}
	return n
}

func (r *reader) flag(e entry) bool {
	text := r.text(e)
	if text == "" {
		return e.bare
	}
	on, err := types.ParseBool(text)
	if err != nil {
		r.fail(e.position, "%s must be true or false", e.key)
	}
	return on
}

func (r *reader) clusterID(e entry) string {
	id := r.text(e)
	if id == "" {
		r.warnings = append(r.warnings, r.path+": [Global] has no cluster-id; set the one that this cluster's disks have or, if it has none yet, one that no other cluster uses")
	}
	if len(id) > maxClusterID {
		r.fail(e.position, "cluster-id is longer than %d bytes", maxClusterID)
	}
	return id
}

var labelName = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`)

func (r *reader) categories(e entry) []string {
	var names []string
	for i, name := range r.list(e) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
		if !labelName.MatchString(name) {
			r.fail(e.position, `item %d of topology-categories cannot name a Node label; use at most 63 letters, digits, "-", "_" and ".", and commas between the items`, i+1)
		}
	}
	return names
}

func (r *reader) thumbprint(e entry) string {
	text := r.text(e)
	if text == "" {
		return ""
	}
	// Windows' certificate dialog puts an invisible mark before the digits.
	groups := strings.FieldsFunc(text, func(c rune) bool { return c == ':' || c == ' ' || invisible(c) })
	sum, err := hex.DecodeString(strings.Join(groups, ""))
	if err != nil || len(sum) != 20 && len(sum) != 32 {
		r.fail(e.position, "thumbprint must be a SHA-1 or SHA-256 sum: 20 or 32 hex pairs, such as AB:CD:...")
	}
	return strings.ReplaceAll(fmt.Sprintf("% X", sum), " ", ":")
}

var hostName = regexp.MustCompile(`^[a-z0-9_]([-a-z0-9_.]{0,252})$`)

// splitAddress takes a host, with or without a port, or a URL copied from a browser. The port is 0 if there is none.
func splitAddress(address string) (host string, port int, err error) {
	address = strings.TrimSpace(address)
	if strings.Contains(address, "@") {
		return "", 0, errors.New("the vCenter address holds credentials; give them as user and password instead")
	}
	if ip, err := netip.ParseAddr(address); err == nil {
		return ip.String(), 0, nil
	}
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	invalid := errors.New(`the vCenter address is not a host, host:port or https URL; write [VirtualCenter "vcenter.example.com"]`)
	u, err := url.Parse(address)
	if err != nil {
		return "", 0, invalid
	}
	if u.Scheme != "https" {
		return "", 0, errors.New("vCenter is reached over https only; remove the scheme from its address")
	}
	host = strings.ToLower(u.Hostname())
	if _, err := netip.ParseAddr(host); err != nil && !hostName.MatchString(host) {
		return "", 0, invalid
	}
	if u.Port() != "" {
		if port, err = strconv.Atoi(u.Port()); err != nil || port < 1 || port > 65535 {
			return "", 0, invalid
		}
	}
	return host, port, nil
}
