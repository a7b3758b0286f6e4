package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// tick is USER_HZ, which Linux fixes at 100.
const tick = 10 * time.Millisecond

// field returns a value from a file of "NAME: VALUE" lines, or "".
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// fieldNumber returns the first word of a field.
func fieldNumber(text, name string) (number float64, err error) {
	if _, err := fmt.Sscan(field(text, name), &number); err != nil {
		return 0, fmt.Errorf("there is no number for %q in:\n%s", name, text)
	}
	return number, nil
}

// fieldMiB returns a field that is in kB.
func fieldMiB(text, name string) (float64, error) {
	kB, err := fieldNumber(text, name)
	return kB / 1024, err
}

// parseStat returns the process group, and the user and system time of all threads, from /proc/PID/stat.
func parseStat(stat string) (group int, cpu time.Duration, err error) {
	// The program's name comes in parentheses, and may hold anything.
	fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:])
	const processGroup, userTime, systemTime = 2, 11, 12
	if len(fields) <= systemTime {
		return 0, 0, fmt.Errorf("there is no CPU time in %q", stat)
	}
	group, groupErr := strconv.Atoi(fields[processGroup])
	user, userErr := strconv.Atoi(fields[userTime])
	system, systemErr := strconv.Atoi(fields[systemTime])
	return group, time.Duration(user+system) * tick, errors.Join(groupErr, userErr, systemErr)
}
