// Command bench measures redislock beside other Go lock libraries, on real Redis
// servers that it starts, and prints medians and ratios as Markdown.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

var (
	rounds  = flag.Int("rounds", 3, "how many times to measure each library on each workload")
	long    = flag.Int("long-rounds", 1, "the same for the long workloads, from narrow on; 0 leaves them out")
	length  = flag.Duration("time", time.Second, "how long each measurement lasts; twice that on one key")
	warmUp  = flag.Duration("warm-up", 300*time.Millisecond, "how long the load runs before each measurement")
	paired  = flag.Duration("paired", 0, "spend this long comparing the library with the baseline alone, in many short rounds")
	only    = flag.String("only", "", "a regular expression that workload/row must match")
	against = flag.String("against", released, "a git `revision` of the library to measure too, in the row "+baseline+"; empty for none")
	chart   = flag.String("chart", "", "an SVG or PNG `file` to draw the chart in")
	profile = flag.String("cpuprofile", "", "a `file` for the CPU profile of the last measurement")
)

// trialVariable makes this program run one trial. Each gets a process of its own,
// so that none inherits another's heap or goroutines.
const trialVariable = "REDISLOCK_BENCH_TRIAL"

// A trial is one library on one workload, at one of its sizes. It makes a row of the workload's table.
type trial struct {
	Workload, Library string
	Size              int
	Addrs             []string
}

func (t trial) library() library {
	return libraries[slices.IndexFunc(libraries, func(l library) bool { return l.name == t.Library })]
}

func (t trial) workload() workload {
	return workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == t.Workload })]
}

func (t trial) name() string {
	if len(t.workload().sizes) == 1 {
		return t.Library
	}
	return t.Library + ", " + format(float64(t.Size))
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	logging.Disable()
	run := compare
	if os.Getenv(trialVariable) != "" {
		run = runTrial
	}
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func compare() error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	began, r := time.Now(), runner{running: map[deployment]*servers{}}
	defer r.close()
	if *against != "" {
		dir, err := os.MkdirTemp("", "baseline")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		if r.baselineProgram, err = buildBaseline(*against, dir); err != nil {
			return err
		}
	}
	if *paired > 0 {
		return r.comparePairs(wanted, began.Add(*paired))
	}
	var all []results
	for _, load := range workloads {
		trials := trialsOf(load, wanted)
		if len(trials) == 0 || load.rounds() < 1 {
			continue
		}
		began := time.Now()
		table, err := r.measure(trials)
		if err != nil {
			return fmt.Errorf("%s: %w", load.name, err)
		}
		log.Printf("%s took %.0f s", load.name, time.Since(began).Seconds())
		table.print()
		all = append(all, table)
	}
	if len(all) == 0 {
		return errors.New("-only and -rounds leave nothing to measure")
	}
	printSummary(all)
	printTargets(all)
	if *chart != "" {
		return drawChart(all, *chart)
	}
	return nil
}

func trialsOf(load workload, wanted *regexp.Regexp) (trials []trial) {
	for _, lib := range libraries {
		if !load.admits(lib) || lib.name == baseline && *against == "" {
			continue
		}
		for _, size := range load.sizes {
			if t := (trial{Workload: load.name, Library: lib.name, Size: size}); wanted.MatchString(load.name + "/" + t.name()) {
				trials = append(trials, t)
			}
		}
	}
	return trials
}

// A runner starts trials, and has the servers that they run on.
type runner struct {
	baselineProgram string
	running         map[deployment]*servers
}

// measure interleaves a workload's trials, and starts each round with a different one.
func (r *runner) measure(trials []trial) (results, error) {
	table := results{workload: trials[0].workload()}
	for _, t := range trials {
		table.rows = append(table.rows, row{trial: t})
	}
	for round := range table.rounds() {
		for i := range table.rows {
			row := &table.rows[(i+round)%len(table.rows)]
			f, err := r.spawn(row.trial, os.Args[1:])
			if err != nil {
				return table, fmt.Errorf("%s: %w", row.name(), err)
			}
			row.samples = append(row.samples, f)
		}
	}
	return table, nil
}

// spawn runs a trial in a process with those flags, on empty servers.
func (r *runner) spawn(t trial, flags []string) (f figures, err error) {
	load := t.workload()
	s, err := r.serversOf(load.deployment)
	if err != nil {
		return nil, err
	}
	if load.long { // it may change their settings, or leave their memory fragmented
		defer r.close()
	}
	if err := s.prepare(); err != nil {
		return nil, err
	}
	t.Addrs = s.addrs
	spec, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	program := os.Args[0]
	if t.Library == baseline {
		program = r.baselineProgram
	}
	cmd := exec.Command(program, flags...)
	cmd.Env, cmd.Stderr = append(os.Environ(), trialVariable+"="+string(spec)), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, err
	}
	return f, json.Unmarshal(output, &f)
}

func runTrial() error {
	var t trial
	if err := json.Unmarshal([]byte(os.Getenv(trialVariable)), &t); err != nil {
		return err
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	onCluster = t.workload().cluster
	f, err := t.workload().run(t.library(), t.Addrs, t.Size)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(f)
}
