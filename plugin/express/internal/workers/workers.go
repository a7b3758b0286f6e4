// Package workers runs tasks on goroutines that are used again, so that their stacks need not grow for each.
package workers

import (
	"slices"
	"sync"
)

// maxWaiting is how many tasks may wait for the processor. It is two batches of packets.
const maxWaiting = 64

// Task is one piece of work.
type Task interface{ Run() }

// Pool starts a goroutine whenever none is idle. Its user bounds the number of tasks.
type Pool struct {
	// waiting has a value for each task that has been given to a worker, and has not begun.
	waiting chan struct{}

	mu sync.Mutex // guards the fields below
	// idle is a stack, so that the workers in use are few and their memory is warm.
	idle []chan Task
	// unneeded is how many at the bottom of idle have stayed there since the last Trim.
	unneeded int
	closed   bool
}

// New returns a Pool with no workers yet.
func New() *Pool { return &Pool{waiting: make(chan struct{}, maxWaiting)} }

// Go runs the task. It blocks while the processors are behind, so that a flood waits in its socket and not in memory.
func (p *Pool) Go(task Task) {
	p.waiting <- struct{}{}
	if worker := p.takeIdle(); worker != nil {
		worker <- task
		return
	}
	go p.work(task)
}

func (p *Pool) takeIdle() chan Task {
	p.mu.Lock()
	defer p.mu.Unlock()
	top := len(p.idle) - 1
	if top < 0 {
		return nil
	}
	worker := p.idle[top]
	p.idle, p.unneeded = p.idle[:top], min(p.unneeded, top)
	return worker
}

func (p *Pool) work(first Task) {
	next := make(chan Task, 1)
	for task := first; task != nil; task = <-next {
		<-p.waiting
		task.Run()
		if !p.rest(next) {
			return
		}
	}
}

// rest reports false if the worker should end.
func (p *Pool) rest(worker chan Task) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.idle = append(p.idle, worker)
	}
	return !p.closed
}

// Trim ends the workers that have had no task since the last Trim.
func (p *Pool) Trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dismiss(p.unneeded)
}

// Close ends the idle workers, and each of the others after its task.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.dismiss(len(p.idle))
}

func (p *Pool) dismiss(count int) {
	for _, worker := range p.idle[:count] {
		close(worker)
	}
	p.idle = slices.Delete(p.idle, 0, count)
	p.unneeded = len(p.idle)
}
