package config

import (
	"context"
	"time"

	"k8s.io/klog/v2"
)

// Reading a small file twice a second costs nothing, and unlike inotify it follows any swap of symlinks or mounts.
const pollInterval = 500 * time.Millisecond

// Watch calls apply each time the file changes from what it held when Watch began, until ctx ends.
// A file that cannot be read or is invalid is logged once and skipped, and so is one with several vCenters.
func Watch(ctx context.Context, path string, apply func(*Config)) { watch(ctx, path, Parse, apply) }

// WatchAll is Watch for a file with any number of vCenters.
func WatchAll(ctx context.Context, path string, apply func(*Config)) {
	watch(ctx, path, ParseAll, apply)
}

func watch(ctx context.Context, path string, parse parser, apply func(*Config)) {
	log := klog.FromContext(ctx)
	handled, _ := observe(path)
	previous := handled
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		current, err := observe(path)
		// A half-written file can be valid, with half a password. So wait until two reads agree.
		settled := current == previous
		previous = current
		if !settled || current == handled {
			continue
		}
		handled = current
		var c *Config
		if err == nil {
			c, err = parse(path, []byte(current.content))
		}
		if err != nil {
			log.Error(err, "Keeping the previous configuration")
			continue
		}
		log.Info("The configuration changed", "path", path)
		for _, warning := range c.Warnings {
			log.Info("Configuration warning", "warning", warning)
		}
		apply(c)
	}
}

type observation struct {
	content  string
	readable bool
}

func observe(path string) (observation, error) {
	data, err := readFile(path)
	return observation{string(data), err == nil}, err
}
