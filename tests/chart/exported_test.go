package chart

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Prometheus's own parser is too heavy a dependency for this. Our queries give each metric its braces.
var (
	selectorPattern = regexp.MustCompile(`(\w+)\{([^}]*)\}`)
	matcherPattern  = regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"([^"]*)"`)
	groupingPattern = regexp.MustCompile(`\b(?:by|on|without|ignoring) ?\(([^)]*)\)`)
	shownPattern    = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
	wordPattern     = regexp.MustCompile(`\w+`)
)

// exported holds the values of each label of each metric.
type exported map[string]map[string][]string

// add takes a page of /metrics, and the labels that Prometheus gives its target.
func (e exported) add(page, targetLabels string) {
	for line := range strings.Lines(page + "up 1\n") {
		if strings.HasPrefix(line, "#") {
			continue
		}
		name := wordPattern.FindString(line)
		if e[name] == nil {
			e[name] = map[string][]string{}
		}
		for _, label := range matcherPattern.FindAllStringSubmatch(line+" "+targetLabels, -1) {
			e[name][label[1]] = append(e[name][label[1]], label[2])
		}
	}
}

// check fails for each metric, label and label value of the query that is not exported.
func (e exported) check(t *testing.T, q query) {
	t.Helper()
	selectors := selectorPattern.FindAllStringSubmatch(q.expr, -1)
	assert.NotEmpty(t, selectors, q.name)
	assert.NotContains(t, selectorPattern.ReplaceAllString(q.expr, ""), "vmdk_csi", "%s: a metric has no namespace selector", q.name)
	var used []string
	for _, list := range append(groupingPattern.FindAllStringSubmatch(q.expr, -1), shownPattern.FindAllStringSubmatch(q.text, -1)...) {
		used = append(used, wordPattern.FindAllString(list[1], -1)...)
	}
	for _, selector := range selectors {
		metric, labels := selector[1], e[selector[1]]
		assert.NotNil(t, labels, "%s: the driver does not export %s", q.name, metric)
		for _, label := range used {
			assert.NotEmpty(t, labels[label], "%s: %s has no label %s", q.name, metric, label)
		}
		for _, matcher := range matcherPattern.FindAllStringSubmatch(selector[2], -1) {
			if matcher[1] == "namespace" {
				continue
			}
			for value := range strings.SplitSeq(matcher[2], "|") {
				assert.True(t, slices.Contains(labels[matcher[1]], value), "%s: %s never has %s=%q", q.name, metric, matcher[1], value)
			}
		}
	}
}
