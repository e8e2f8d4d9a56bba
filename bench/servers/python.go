package main

import (
	"context"
	"embed"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sluice/sluice/quota"
)

//go:embed python/*.py
var pythonFiles embed.FS

// pythons are the interpreters to try, in order. A distribution's packages are visible
// only to its own interpreter, which need not be the first on PATH.
var pythons = []string{"python3", "/usr/bin/python3"}

// pythonServer is a script, and the module that it needs. Each keeps a rolling log.
type pythonServer struct{ script, module, debianPackage string }

func startFlask(l *lab, limit quota.Limit) (upstream, error) {
	err := needWholeSeconds(limit)
	if err != nil {
		return upstream{}, err
	}
	return pythonServer{"flask_server.py", "flask_limiter", "python3-flask-limiter"}.start(l, limit)
}

func startDjango(l *lab, limit quota.Limit) (upstream, error) {
	return pythonServer{"django_server.py", "rest_framework", "python3-djangorestframework"}.start(l, limit)
}

func (p pythonServer) start(l *lab, limit quota.Limit) (upstream, error) {
	python, err := p.interpreter(l.ctx)
	if err != nil {
		return upstream{}, err
	}
	dir, err := l.workDir()
	if err != nil {
		return upstream{}, err
	}
	err = os.CopyFS(dir, pythonFiles)
	if err != nil {
		return upstream{}, err
	}
	url, err := l.launchScript(python, filepath.Join(dir, "python", p.script), limit)
	return upstream{url: url, fastest: inWindows(limit)}, err
}

// interpreter returns the first Python that can import the module.
func (p pythonServer) interpreter(ctx context.Context) (string, error) {
	for _, python := range pythons {
		err := exec.CommandContext(ctx, python, "-c", "import "+p.module).Run()
		if err == nil {
			return python, nil
		}
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
	}
	return "", notInstalled("python3 with the module "+p.module, p.debianPackage)
}
