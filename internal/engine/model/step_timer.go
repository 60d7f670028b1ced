package model

// StepTimer measures the duration of the engine's steps. Its methods return nothing, so the
// engine's decisions do not depend on a clock. Steps of different kinds may nest.
type StepTimer interface {
	Start(TimedStep)
	Stop(TimedStep)
}

// TimedStep is a part of the engine's work that can be timed.
type TimedStep uint8

// The steps.
const (
	StepSortApps TimedStep = iota
	StepSortQueues
	StepFindVictims
	StepCount // the number of steps
)

// NoopStepTimer is a StepTimer that does nothing.
type NoopStepTimer struct{}

// Start implements StepTimer.
func (NoopStepTimer) Start(TimedStep) {}

// Stop implements StepTimer.
func (NoopStepTimer) Stop(TimedStep) {}
