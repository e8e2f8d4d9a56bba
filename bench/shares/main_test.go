package main

import "testing"

func TestEveryRowMeetsItsTarget(t *testing.T) { compare(t, t.Output()) }
