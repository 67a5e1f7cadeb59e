package child

import (
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPidThatWasUsedAgainIsNotSignalled(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("sleep", "100")
	require.NoError(t, cmd.Start())
	successor, ok := readProcess(cmd.Process.Pid)
	require.True(t, ok)
	ended := successor
	ended.started--
	ended.signal(syscall.SIGKILL)
	successor.signal(syscall.SIGTERM)
	require.EqualError(t, cmd.Wait(), "signal: terminated")
}
