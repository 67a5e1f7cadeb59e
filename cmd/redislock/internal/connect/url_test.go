package connect

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// open makes clients, which dial nothing until they are used.
func open(topology Topology, url string) error {
	d, err := Target{Topology: topology, URLs: []string{url}}.Open()
	if err == nil {
		d.Finish()
		_ = d.Endpoints[0].Client.Close()
	}
	return err
}

func TestNoPartOfAURLIsDroppedOrFilledIn(t *testing.T) {
	for _, c := range []struct {
		topology     Topology
		url, message string
	}{
		{Server, "redis://", "no host"},
		{Server, "redis:///2", "no host"},
		{Server, "redis:/h.invalid", "no host"},
		{Server, "redis:h.invalid:7000", "no host"},
		{Server, "redis://h.invalid:", "port"},
		{Server, "redis://h.invalid:70000", "port"},
		{Cluster, "redis://a.invalid,b.invalid", "?addr="},
		{Server, "unix://run/redis.sock", "three slashes"},
		{Server, "redis://h.invalid?db=2;protocol=2", "after the ?"},
		{Server, "redis://h.invalid?db=%2", "after the ?"},
		{Server, "redis://h.invalid?db=", "db is empty"},
		{Server, "redis://h.invalid/1?db=2", "two databases"},
		{Server, "redis://h.invalid?db=1&db=2", "two values: db"},
		{Sentinel, "redis://h.invalid?master_name=a&master_name=b", "two values: master_name"},
		{Cluster, "redis://h.invalid/x", "database"},
		{Server, "redis://hunter@h.invalid", "no password"},
		{Server, "redis://app:@h.invalid", "no password"},
		{Sentinel, "redis://hunter@h.invalid?master_name=m", "sentinel_auth_empty_password"},
		{Sentinel, "redis://h.invalid?master_name=m&username=app", "no password"},
		{Server, "redis://h.invalid?write_buffer_size=99999999999999", "write_buffer_size must be"},
		{Server, "redis://h.invalid?timeout=1", "unexpected option: timeout"},
		{Sentinel, "redis://h.invalid?master_name=m&password=pw&socket_timeout=1", "unexpected option: socket_timeout"},
		{Sentinel, "redis://h.invalid?master_name=m&password=pw&hunter=2", "percent-encoded"},
		{Sentinel, "redis://h.invalid?master_name=m&password=pw&hunter_two", "percent-encoded"},
		{Server, "redis://app:1?hunter=2@h.invalid", "percent-encoded"},
	} {
		if err := open(c.topology, c.url); assert.ErrorContains(t, err, c.message, c.url) {
			assert.NotContains(t, err.Error(), "hunter")
		}
	}
}

func TestURLsAsPeopleWriteThemAreAccepted(t *testing.T) {
	for topology, urls := range map[Topology][]string{
		Server: {
			"redis://h.invalid", "REDIS://h.invalid/", "redis://[2001:db8::1]", "redis://:@h.invalid", "redis://default@h.invalid",
			"redis://app@h.invalid?auth_empty_password=true", "redis://h.invalid/2?db=2&db=2", "unix:///nowhere/redis.sock?db=2",
		},
		Cluster:  {"redis://h.invalid/", "redis://h.invalid/0?addr=a.invalid:1&addr=b.invalid:1"},
		Sentinel: {"redis://h.invalid/2?master_name=m&username=app&password=a@b"},
	} {
		for _, url := range urls {
			assert.NoError(t, open(topology, url), url)
		}
	}
}
