// Package command runs the programs that the tests and the benchmark need.
package command

import (
	"fmt"
	"os/exec"
)

// Output returns all that cmd printed. If cmd fails, the error has the command line and that output.
func Output(cmd *exec.Cmd) (string, error) {
	text, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, text)
	}
	return string(text), nil
}
