package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/onsi/ginkgo/v2/types"
)

// readReport returns the specs in one of Ginkgo's JSON reports.
func readReport(file string) (types.SpecReports, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var suites []types.Report
	if err := json.Unmarshal(data, &suites); err != nil {
		return nil, fmt.Errorf("read %s: %w", file, err)
	}
	var specs types.SpecReports
	for _, suite := range suites {
		specs = append(specs, suite.SpecReports.WithLeafNodeType(types.NodeTypeIt)...)
	}
	return specs, nil
}

type counts struct{ passed, failed, skipped int }

func (c counts) String() string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped", c.passed, c.failed, c.skipped)
}

// judge counts the specs. It fails if one failed, if one skipped itself without an accepted reason, or if none ran.
func judge(specs types.SpecReports) (counts, error) {
	var c counts
	var errs []error
	for _, spec := range specs {
		switch {
		case spec.Failed():
			c.failed++
			errs = append(errs, fmt.Errorf("%s: %s", spec.State, spec.FullText()))
		case isSpare(spec.FullText()):
		case spec.State == types.SpecStatePassed:
			c.passed++
		default:
			c.skipped++
			// A spec that was not chosen has no reason.
			if why := spec.Failure.Message; why != "" && !acceptedSkips.MatchString(why) {
				errs = append(errs, fmt.Errorf("skipped for a reason that specs.go does not accept: %s: %s", spec.FullText(), why))
			}
		}
	}
	if c.passed+c.failed == 0 {
		errs = append(errs, errors.New("no spec ran"))
	}
	return c, errors.Join(errs...)
}
