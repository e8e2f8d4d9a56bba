package main

import (
	"cmp"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sluice/sluice/quota"
)

//go:embed node/package.json node/package-lock.json node/*.js
var nodeFiles embed.FS

func express(mode string) func(*lab, quota.Limit) (upstream, error) {
	return func(l *lab, limit quota.Limit) (upstream, error) {
		up, err := l.startNode("express.js", limit)
		up.url += "/" + mode
		return up, err
	}
}

func startFastify(l *lab, limit quota.Limit) (upstream, error) {
	return l.startNode("fastify.js", limit)
}

func startKoa(l *lab, limit quota.Limit) (upstream, error) {
	return l.startNode("koa.js", limit)
}

// nodeProcess identifies a Node server. Rows that need the same one share it.
type nodeProcess struct {
	script string
	limit  quota.Limit
}

// startNode starts a script's server, unless it is running. Each of them has a fixed
// window that opens at the first request.
func (l *lab) startNode(script string, limit quota.Limit) (upstream, error) {
	process := nodeProcess{script, limit}
	if l.nodeURLs[process] == "" {
		dir, err := l.nodeDir()
		if err != nil {
			return upstream{}, err
		}
		url, err := l.launchScript("node", filepath.Join(dir, script), limit)
		if err != nil {
			return upstream{}, err
		}
		l.nodeURLs[process] = url
	}
	return upstream{url: l.nodeURLs[process], fastest: inWindows(limit)}, nil
}

// installNodePackages returns a directory with the scripts and their locked packages.
func (l *lab) installNodePackages() (string, error) {
	err := cmp.Or(needProgram("node", "nodejs"), needProgram("npm", "npm"))
	if err != nil {
		return "", err
	}
	dir, err := l.workDir()
	if err != nil {
		return "", err
	}
	err = os.CopyFS(dir, nodeFiles)
	if err != nil {
		return "", err
	}
	install := exec.CommandContext(l.ctx, "npm", "ci", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund")
	install.Dir = filepath.Join(dir, "node")
	dieWithParent(install)
	out, err := install.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("npm ci: %w\n%s", err, out)
	}
	return install.Dir, nil
}
