// Command proxy measures "sluice proxy" on loopback, in real time. Run it from the checkout.
//
//	go run ./bench/proxy
//
// It has two tables: the throughput beside a bare ReverseProxy on an upstream with no limit (throughput.go), and the share
// of a counted quota that 20 curl processes get through it (quota.go). Every proxy is a process of its own.
package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sluice/sluice/bench/internal/measure"
	"github.com/sluice/sluice/bench/internal/report"
)

func main() {
	if len(os.Args) == 3 && (os.Args[1] == bareRole || os.Args[1] == pooledRole) {
		serveBare(os.Args[1], os.Args[2])
	}
	measure.Main(run)
}

func run(args []string, out, _ io.Writer) error {
	flags := measure.NewFlags("proxy", `"GET 200 B, 64 clients" or "quota of github"`, 7)
	return flags.Run(args, func() error {
		dir, err := os.MkdirTemp("", "sluice-bench")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		sluice := filepath.Join(dir, "sluice")
		output, err := exec.Command("go", "build", "-o", sluice, "github.com/sluice/sluice/cmd/sluice").CombinedOutput()
		if err != nil {
			return fmt.Errorf("building sluice: %w: %s", err, output)
		}

		fmt.Fprintln(out, report.Machine())
		if err := measureThroughput(out, flags, sluice); err != nil {
			return err
		}
		return measureQuota(out, flags, sluice)
	})
}
