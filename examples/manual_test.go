package examples_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
	_ "github.com/redislock/redislock/redislocktest" // so that a change to it runs these tests again
)

// shop is where an overlay puts the files that docs/getting-started.md tells its reader to save.
const shop = "./testdata/shop"

func shopOverlay(t *testing.T) string {
	page, err := os.ReadFile("../docs/getting-started.md")
	require.NoError(t, err)
	files := map[string]string{}
	for _, file := range regexp.MustCompile("(?s)`(\\w+\\.go)`:\n\n```go\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		files[filepath.Join(shop, file[1])] = tempFile(t, file[2])
	}
	require.Len(t, files, strings.Count(string(page), "```go"), "the page has Go code that is in no file")
	return overlayOf(t, files)
}

// overlayOf returns a file for the go command's -overlay flag.
func overlayOf(t *testing.T, files map[string]string) string {
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": files})
	require.NoError(t, err)
	return tempFile(t, string(overlay))
}

// runTests returns what a package's tests print. It compiles them apart from running them,
// because go test would run them in a directory that only the overlay has.
func runTests(t *testing.T, overlay, pkg string) string {
	if testing.Short() {
		t.Skip("go test -short builds no program")
	}
	test := filepath.Join(t.TempDir(), "test")
	output(t, exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-gcflags=-l", "-ldflags=-s", "-overlay", overlay, "-o", test, pkg))
	return output(t, exec.CommandContext(t.Context(), test, "-test.v", "-test.timeout=1m"))
}

func TestCodeOfTestingAndGuaranteesPasses(t *testing.T) {
	t.Parallel()
	var pages []byte
	for _, name := range []string{"testing", "guarantees"} {
		page, err := os.ReadFile("../docs/" + name + ".md")
		require.NoError(t, err)
		pages = append(pages, page...)
	}
	const frame, mark = "testdata/testing/page_test.go", "// BLOCK"
	text, err := os.ReadFile(frame)
	require.NoError(t, err)
	code := string(text)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(pages), -1)
	require.Len(t, blocks, strings.Count(code, mark))
	for _, block := range blocks {
		code = strings.Replace(code, mark, block[1], 1)
	}
	overlay := overlayOf(t, map[string]string{frame: tempFile(t, code)})
	require.Contains(t, runTests(t, overlay, "./testdata/testing"), "--- PASS: TestTwoInstances")
}

func TestGettingStartedUnitTestPasses(t *testing.T) {
	t.Parallel()
	require.Contains(t, runTests(t, shopOverlay(t), shop), "--- PASS: TestOrders")
}

func TestGettingStartedServiceFinishesItsWorkAndUnlocksWhenStopped(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	rdb := server.Client(t)
	port, reservation, err := testredis.ReservePort()
	require.NoError(t, err)
	t.Cleanup(func() { _ = reservation.Close() })
	addr := fmt.Sprint("127.0.0.1:", port)

	var log strings.Builder
	service := exec.CommandContext(t.Context(), filepath.Join(build(t, "-overlay", shopOverlay(t), shop), "shop"))
	service.Env = append(os.Environ(), "REDIS_URL=redis://"+server.Addr, "LISTEN="+addr)
	service.Stderr = &log
	require.NoError(t, service.Start())
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond, "the service does not listen")

	outcome := make(chan string, 1)
	go func() {
		response, err := http.PostForm("http://"+addr+"/ship", url.Values{"order": {"7"}})
		if err != nil {
			outcome <- err.Error()
			return
		}
		_ = response.Body.Close()
		outcome <- response.Status
	}()
	require.Eventually(t, func() bool { return rdb.Exists(t.Context(), "order:7").Val() == 1 },
		time.Minute, 5*time.Millisecond, "the order is not locked")
	require.NoError(t, service.Process.Signal(syscall.SIGTERM))

	require.Equal(t, "204 No Content", <-outcome)
	require.NoError(t, service.Wait(), "%s", &log)
	require.Contains(t, log.String(), `shipped order "7"`)
	require.Empty(t, rdb.Keys(t.Context(), "*").Val())
}
