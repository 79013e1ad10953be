package simulator

import (
	"errors"
	"slices"
	"time"
)

// clock times what follows a host's loss, and the guests' boots. Nothing else in the Sim reads it.
type clock struct {
	started time.Time
	// skipped is the sum of all calls of Advance.
	skipped time.Duration
	// agenda is what is yet to happen, soonest first. Ties keep the order in which they were added.
	agenda []appointment
	// agendaChanged wakes keepTime.
	agendaChanged chan struct{}
}

type appointment struct {
	due time.Duration
	run func()
}

// Advance moves the clock of Options.Timeline and Options.BootTime forward. It returns when all that fell
// due has happened, in order, with its hooks. Tasks, sessions and timestamps keep to real time.
func (s *Sim) Advance(d time.Duration) error {
	return s.control(func() error {
		if d < 0 {
			return errors.New("the clock cannot go back")
		}
		end := s.skipped + d
		for len(s.agenda) > 0 && s.agenda[0].due-s.now() <= end-s.skipped {
			s.skipped += max(0, s.agenda[0].due-s.now())
			s.runDue()
		}
		s.skipped = end
		s.rewindTimer()
		return nil
	})
}

func (s *Sim) now() time.Duration {
	if s.opts.ManualClock {
		return s.skipped
	}
	return s.skipped + time.Since(s.started)
}

// after has run called, with the lock, once d has passed. There is no cancelling: run checks that it is still wanted.
func (s *Sim) after(d time.Duration, run func()) {
	due := s.now() + d
	at := len(s.agenda)
	for at > 0 && s.agenda[at-1].due > due {
		at--
	}
	s.agenda = slices.Insert(s.agenda, at, appointment{due, run})
	s.rewindTimer()
}

func (s *Sim) runDue() {
	for len(s.agenda) > 0 && s.agenda[0].due <= s.now() {
		next := s.agenda[0]
		s.agenda = s.agenda[1:]
		next.run()
	}
}

func (s *Sim) rewindTimer() {
	select {
	case s.agendaChanged <- struct{}{}:
	default:
	}
}

func (s *Sim) startClock() error {
	s.started, s.agendaChanged = time.Now(), make(chan struct{}, 1)
	if !s.opts.ManualClock {
		s.work.Go(s.keepTime)
	}
	return nil
}

// keepTime runs the agenda in real time, until Close.
func (s *Sim) keepTime() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.agendaChanged:
		case <-timer.C:
		}
		s.mu.Lock()
		if s.ctx.Err() == nil {
			s.runDue()
			s.hooksDue = nil
		}
		if len(s.agenda) > 0 {
			timer.Reset(s.agenda[0].due - s.now())
		}
		s.mu.Unlock()
	}
}
