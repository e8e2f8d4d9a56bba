package scheduler_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// workload notes the most jobs that were at work at once.
type workload struct {
	mu        sync.Mutex
	now, most int
}

func (w *workload) add(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.now += n
	w.most = max(w.most, w.now)
}

// work is a job that takes a second.
func (w *workload) work(context.Context) (int, error) {
	w.add(1)
	defer w.add(-1)
	time.Sleep(time.Second)
	return 1, nil
}

// submitBody submits a job that returns only an error.
func submitBody(ctx context.Context, to scheduler.Target, body func(context.Context) error, opts ...scheduler.JobOption) *scheduler.Future[int] {
	return scheduler.Submit(ctx, to, func(ctx context.Context) (int, error) { return 0, body(ctx) }, opts...)
}

type intJob = func(context.Context) (int, error)

// waysToAwait each run three children, and return how many succeeded.
var waysToAwait = map[string]func(ctx context.Context, to scheduler.Target, child intJob) (done int){
	"Do": func(ctx context.Context, to scheduler.Target, child intJob) (done int) {
		for range 3 {
			n, _ := scheduler.Do(ctx, to, child)
			done += n
		}
		return done
	},
	"Await": func(ctx context.Context, to scheduler.Target, child intJob) (done int) {
		for _, f := range submitThree(ctx, to, child) {
			n, _ := f.Await(ctx)
			done += n
		}
		return done
	},
	"AwaitAll": func(ctx context.Context, to scheduler.Target, child intJob) (done int) {
		for _, r := range scheduler.AwaitAll(ctx, submitThree(ctx, to, child)) {
			done += r.Value
		}
		return done
	},
	"AsCompleted": func(ctx context.Context, to scheduler.Target, child intJob) (done int) {
		for _, r := range scheduler.AsCompleted(ctx, submitThree(ctx, to, child)) {
			done += r.Value
		}
		return done
	},
	"Map": func(ctx context.Context, to scheduler.Target, child intJob) (done int) {
		each := func(ctx context.Context, _ int) (int, error) { return child(ctx) }
		for n, err := range scheduler.Map(ctx, to, slices.Values([]int{1, 2, 3}), each) {
			if err == nil {
				done += n
			}
		}
		return done
	},
	"Stream": func(ctx context.Context, to scheduler.Target, child intJob) (done int) {
		submit := func(ctx context.Context, _ int) *scheduler.Future[int] { return scheduler.Submit(ctx, to, child) }
		for _, r := range scheduler.Stream(ctx, slices.Values([]int{1, 2, 3}), 2, submit) {
			done += r.Value
		}
		return done
	},
	"goroutines": func(ctx context.Context, to scheduler.Target, child intJob) (done int) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		results := make(chan int)
		for range 3 {
			go func() {
				n, _ := scheduler.Do(ctx, to, child)
				results <- n
			}()
		}
		return <-results + <-results + <-results
	},
}

func submitThree(ctx context.Context, to scheduler.Target, child intJob) (futures []*scheduler.Future[int]) {
	for range 3 {
		futures = append(futures, scheduler.Submit(ctx, to, child))
	}
	return futures
}

func TestParentsThatFillTheirSlotsRunTheirChildrenInThem(t *testing.T) {
	const slots, parents = 4, 12
	limits := map[string]func() scheduler.Option{
		"gate":          func() scheduler.Option { return scheduler.WithPolicies(policy.NewGate(slots, 0)) },
		"running limit": func() scheduler.Option { return scheduler.WithRunningLimit(slots) },
	}
	for limitName, limit := range limits {
		for wayName, await := range waysToAwait {
			t.Run(limitName+"/"+wayName, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := newRig(t, limit())
					var load workload
					var futures []*scheduler.Future[int]
					for range parents {
						futures = append(futures, scheduler.Submit(r.ctx, r, func(ctx context.Context) (int, error) {
							_, _ = load.work(ctx)
							return await(ctx, r, load.work), nil
						}))
					}
					for _, result := range scheduler.AwaitAll(r.ctx, futures) {
						assert.Equal(t, scheduler.Result[int]{Value: 3}, result)
					}
					assert.Equal(t, slots, load.most)
					assert.Equal(t, parents*4/slots*time.Second, r.now(), "no slot is ever idle")
				})
			})
		}
	}
}

func TestChildrenUseTheirParentsSlotBesideTheFreeOnes(t *testing.T) {
	for _, way := range []string{"AwaitAll", "AsCompleted", "Map", "goroutines"} {
		t.Run(way, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				api := r.Endpoint("api", policy.NewGate(3, 0))
				var load workload
				r.inside(r.ctx, api, func(ctx context.Context) { assert.Equal(t, 3, waysToAwait[way](ctx, api, load.work)) })
				assert.Equal(t, time.Second, r.now())
			})
		})
	}
}

func TestASlotRestsBeforeEachChild(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 10*time.Second))
		r.inside(r.ctx, api, func(ctx context.Context) {
			time.Sleep(time.Second)
			scheduler.AwaitAll(ctx, []*stamp{
				scheduler.Submit(ctx, api, r.job("first", time.Second)),
				scheduler.Submit(ctx, api, r.job("second", time.Second)),
			})
		})
		r.startOf(r.submit(api, "next", 0))
		assert.Equal(t, []string{"first", "second", "next"}, r.order())
		assert.Equal(t, seconds(11, 22, 33), r.started())
	})
}

func TestABorrowerPaysEveryOtherPolicy(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0), oneEvery(time.Minute))
		narrow := api.Endpoint("narrow")
		otherGate := policy.NewGate(1, 0)
		r.submit(r.Endpoint("stranger", otherGate), "", time.Hour)
		gated := api.Endpoint("gated", otherGate)
		r.inside(r.ctx, api, func(ctx context.Context) {
			r.inside(ctx, narrow, func(context.Context) { r.record("child") })
			r.inside(ctx, gated, func(context.Context) { r.record("child") })
		})
		assert.Equal(t, []time.Duration{time.Minute, time.Hour}, r.started("child"))
	})
}

func TestDescendantsBorrowThroughAncestorsAndSchedulers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gated, other := newRig(t, scheduler.WithPolicies(policy.NewGate(1, 0))), newRig(t)
		var load workload
		var descend func(ctx context.Context, depth int) error
		descend = func(ctx context.Context, depth int) error {
			if depth == 0 {
				_, err := load.work(ctx)
				return err
			}
			to := []*rig{gated, other}[(depth+1)%2]
			body := func(ctx context.Context) error { return descend(ctx, depth-1) }
			results := scheduler.AwaitAll(ctx, []*scheduler.Future[int]{submitBody(ctx, to, body), submitBody(ctx, to, body)})
			return errors.Join(results[0].Err, results[1].Err)
		}
		require.NoError(t, descend(gated.ctx, 5))
		assert.Equal(t, 1, load.most)
		assert.Equal(t, 32*time.Second, gated.now())
	})
}

func TestManyParentsCanAwaitOneJob(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(4, 0))
		api.Pause()
		var refresh *stamp
		for range 8 {
			submitBody(r.ctx, api, func(ctx context.Context) error {
				_, err := refresh.Await(ctx)
				return err
			})
		}
		refresh = r.submit(api, "", time.Second)
		api.Resume()
		r.drain()
		assert.Equal(t, time.Second, r.now())
		assert.Zero(t, r.Stats().Failed)
	})
}

func TestARetriedChildBorrowsAgain(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		retry := scheduler.Retry(scheduler.RetryPolicy{Attempts: 3, Backoff: time.Second, NoJitter: true, If: func(error, bool) bool { return true }})
		r.inside(r.ctx, api, func(ctx context.Context) {
			_, err := scheduler.Do(ctx, api, func(context.Context) (time.Duration, error) { return r.record(""), assert.AnError }, retry)
			assert.ErrorIs(t, err, assert.AnError)
		})
		assert.Equal(t, seconds(0, 1, 3), r.started())
	})
}

func TestOnlyAnAwaitedChildBorrows(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		r.inside(r.ctx, api, func(ctx context.Context) {
			scheduler.Submit(ctx, api, r.job("forgotten", time.Second))
			r.startOf(r.submit(r, "elsewhere", time.Second))
			_, _ = scheduler.Do(ctx, api, r.job("awaited", time.Second))
		})
		r.drain()
		assert.Equal(t, []string{"elsewhere", "awaited", "forgotten"}, r.order())
		assert.Equal(t, seconds(0, 1, 2), r.started())
	})
}

func TestABorrowerKeepsTheSlotWhenItsParentGivesUp(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		r.inside(r.ctx, api, func(ctx context.Context) {
			r.submit(api, "stranger", 0)
			for range 3 {
				child := scheduler.Submit(ctx, api, r.job("child", time.Minute))
				brief, cancel := context.WithTimeout(ctx, time.Second)
				_, err := child.Await(brief)
				cancel()
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			}
		})
		assert.Equal(t, 3*time.Second, r.now())
		r.drain()
		assert.Equal(t, seconds(60), r.started("stranger"))
		assert.Equal(t, seconds(0, 60, 120), r.started("child"))
	})
}

func TestChildrenOfALowPriorityDoNotStarveAHighOne(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(8, 0), oneEvery(time.Second))
		submitBody(r.ctx, api, func(ctx context.Context) error {
			for range 10 {
				_, _ = scheduler.Do(ctx, api, r.job("bulk", 0), scheduler.Priority(-1))
			}
			return nil
		})
		r.at(2500 * time.Millisecond)
		r.submitN(3, api, "urgent", 0)
		r.drain()
		assert.Equal(t, seconds(3, 4, 5), r.started("urgent"))
	})
}

func TestAParentsChildGoesAheadOfOneThatNeedsItsGate(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(2, 0))
		narrow := api.Endpoint("narrow", policy.NewGate(1, 0))
		parent := func(name string, after time.Duration) func(context.Context) error {
			return func(ctx context.Context) error {
				time.Sleep(after)
				_, err := scheduler.Do(ctx, narrow, r.job(name, time.Second))
				return err
			}
		}
		submitBody(r.ctx, api, parent("outsider's", time.Second))
		submitBody(r.ctx, narrow, parent("holder's", 2*time.Second))
		r.drain()
		assert.Equal(t, []string{"holder's", "outsider's"}, r.order())
		assert.Equal(t, seconds(2, 3), r.started())
	})
}

func TestParentsThatHoldEachOthersGatesDoNotHang(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		gates := []scheduler.Target{r.Endpoint("a", policy.NewGate(2, 0)), r.Endpoint("b", policy.NewGate(2, 0))}
		var futures []*scheduler.Future[int]
		for i := range 4 {
			futures = append(futures, submitBody(r.ctx, gates[i%2], func(ctx context.Context) error {
				time.Sleep(time.Duration(i+1) * time.Second)
				_, err := scheduler.Do(ctx, gates[(i+1)%2], r.job("", time.Second))
				return err
			}))
		}
		for _, result := range scheduler.AwaitAll(r.ctx, futures) {
			assert.NoError(t, result.Err)
		}
		assert.Equal(t, 2*time.Second, r.started()[0], "no child borrows from a stranger until the cycle closes")
	})
}

func TestACycleThroughAChildThatHasHalfOfItsSlotsLosesNoJob(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		shared := policy.NewGate(1, 0)
		a, b := r.Endpoint("a", policy.NewGate(1, 0)), r.Endpoint("b", policy.NewGate(1, 0))
		sharedAtA, sharedAtB := a.Endpoint("shared", shared), b.Endpoint("shared", shared)
		doAfter := func(d time.Duration, to scheduler.Target) func(context.Context) error {
			return func(ctx context.Context) error {
				time.Sleep(d)
				_, err := scheduler.Do(ctx, to, r.job("", 0))
				return err
			}
		}
		r.inside(r.ctx, sharedAtA, func(ctx context.Context) {
			submitBody(ctx, r, doAfter(time.Second, sharedAtB)) // its child borrows at shared, and waits at b
			_, err := submitBody(ctx, b, doAfter(2*time.Second, sharedAtA)).Await(ctx)
			assert.NoError(t, err)
		})
		r.drain()
		assert.Equal(t, seconds(2, 2), r.started())
	})
}

func TestAJobCannotWaitForItselfOrItsScheduler(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.Pause()
		var self *scheduler.Future[int]
		self = submitBody(r.ctx, r, func(ctx context.Context) error {
			assert.ErrorIs(t, r.Wait(ctx), scheduler.ErrDeadlock)
			for _, result := range scheduler.AsCompleted(ctx, []*scheduler.Future[int]{self}) {
				assert.ErrorIs(t, result.Err, scheduler.ErrDeadlock)
			}
			_, err := scheduler.Do(ctx, r, self.Await)
			return err
		})
		r.Resume()
		_, err := self.Await(r.ctx)
		assert.ErrorIs(t, err, scheduler.ErrDeadlock)
	})
}

func TestCloseFailsAChildThatWaitsForItsParentsSlotToRest(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, time.Hour))
		parent := submitBody(r.ctx, api, func(ctx context.Context) error {
			_, err := scheduler.Do(ctx, api, r.job("", 0))
			return err
		})
		r.at(time.Second)
		require.NoError(t, r.Close())
		_, err := parent.Await(r.ctx)
		assert.ErrorIs(t, err, scheduler.ErrClosed)
	})
}

func TestAJobBorrowsFromWhoeverAwaitsItsParent(t *testing.T) {
	for _, awaitsAfter := range []time.Duration{time.Second, 3 * time.Second} {
		onRig(t, func(t *testing.T, r *rig) {
			api := r.Endpoint("api", policy.NewGate(1, 0))
			stranger := submitBody(r.ctx, r, func(ctx context.Context) error {
				time.Sleep(2 * time.Second)
				_, err := scheduler.Do(ctx, api, r.job("", 0))
				return err
			})
			r.inside(r.ctx, api, func(ctx context.Context) {
				time.Sleep(awaitsAfter)
				_, err := stranger.Await(ctx)
				assert.NoError(t, err)
			})
			assert.Equal(t, []time.Duration{max(awaitsAfter, 2*time.Second)}, r.started())
		})
	}
}

func TestAChildBorrowsFromAnAncestorsNextAttempt(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		a, b := r.Endpoint("a", policy.NewGate(1, time.Minute)), r.Endpoint("b", policy.NewGate(1, 0))
		retry := scheduler.Retry(scheduler.RetryPolicy{Attempts: 2, If: func(error, bool) bool { return true }})
		attempts := 0
		parent := submitBody(r.ctx, a, func(ctx context.Context) error {
			attempts++
			if attempts > 1 {
				_, err := scheduler.Do(ctx, b, r.job("child", 0))
				return err
			}
			submitBody(ctx, b, func(ctx context.Context) error {
				_, err := scheduler.Do(ctx, a, r.job("grandchild", 0))
				return err
			})
			time.Sleep(time.Second)
			return assert.AnError
		}, retry)
		_, err := parent.Await(r.timeout(time.Hour))
		require.NoError(t, err)
		assert.Equal(t, []string{"grandchild", "child"}, r.order())
	})
}

func TestAChildBorrowsFromWhoeverComesToAwaitAnAncestorAtWork(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		ancestor := submitBody(r.ctx, r, func(ctx context.Context) error {
			time.Sleep(time.Second)
			submitBody(ctx, r, func(ctx context.Context) error {
				_, err := scheduler.Do(ctx, api, r.job("", 0))
				return err
			})
			time.Sleep(time.Hour)
			return nil
		})
		r.inside(r.ctx, api, func(ctx context.Context) {
			time.Sleep(time.Minute)
			_, err := ancestor.Await(ctx)
			assert.NoError(t, err)
		})
		r.drain()
		assert.Equal(t, seconds(60), r.started())
	})
}

func TestABatchLendsToTheChildThatCanStartFirst(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		slow := api.Endpoint("slow", oneEvery(time.Hour))
		r.startOf(r.submit(slow, "spends", 0))
		r.inside(r.ctx, api, func(ctx context.Context) {
			scheduler.AwaitAll(ctx, []*stamp{
				scheduler.Submit(ctx, slow, r.job("held", 0)),
				scheduler.Submit(ctx, api, r.job("plain", time.Second)),
				scheduler.Submit(ctx, api, r.job("important", time.Second), scheduler.Priority(1)),
			})
		})
		assert.Equal(t, []string{"spends", "important", "plain", "held"}, r.order())
		assert.Equal(t, seconds(0, 0, 1, 3600), r.started())
	})
}

func TestALoanFollowsANewCooldown(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		gate := policy.NewGate(1, time.Hour)
		api := r.Endpoint("api", gate)
		time.AfterFunc(time.Second, func() { assert.NoError(t, gate.Set(1, time.Minute)) })
		r.inside(r.ctx, api, func(ctx context.Context) { r.inside(ctx, api, func(context.Context) { r.record("") }) })
		assert.Equal(t, seconds(60), r.started())
	})
}

func TestALoanEndsWithTheWaitThatMadeIt(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		gate := policy.NewGate(1, 0)
		slow := r.Endpoint("slow", gate, oneEvery(time.Minute))
		r.startOf(r.submit(slow, "spends", 0))
		r.inside(r.ctx, r.Endpoint("holder", gate), func(ctx context.Context) {
			r.inside(ctx, r, func(ctx context.Context) {
				brief, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				_, err := scheduler.Submit(ctx, slow, r.job("abandoned", 0)).Await(brief)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				time.Sleep(time.Hour - time.Second)
			})
		})
		r.drain()
		assert.Equal(t, seconds(3600), r.started("abandoned"))
	})
}

func TestMakingGatesSmallerCanCloseACycle(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		gates := []*policy.Gate{policy.NewGate(2, 0), policy.NewGate(2, 0)}
		targets := []scheduler.Target{r.Endpoint("a", gates[0]), r.Endpoint("b", gates[1])}
		for i, target := range targets {
			r.submit(target, "stranger", time.Minute)
			submitBody(r.ctx, target, func(ctx context.Context) error {
				time.Sleep(time.Second)
				_, err := scheduler.Do(ctx, targets[1-i], r.job("", 0))
				return err
			})
		}
		r.at(2 * time.Second)
		for _, gate := range gates {
			require.NoError(t, gate.Set(1, 0))
		}
		r.drain()
		assert.Equal(t, time.Minute, r.now())
		assert.Zero(t, r.Stats().Failed)
	})
}

func TestAbandonedGrandchildrenDoNotPileUpInAGate(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		r.inside(r.ctx, api, func(ctx context.Context) {
			for range 3 {
				r.inside(ctx, api, func(ctx context.Context) {
					brief, cancel := context.WithTimeout(ctx, time.Second)
					defer cancel()
					_, err := scheduler.Submit(ctx, api, r.job("", time.Minute)).Await(brief)
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				})
			}
		})
		r.drain()
		assert.Equal(t, seconds(0, 60, 120), r.started())
	})
}

// Each page is fetched under its host's gate, and then awaits the pages that it links to.
func TestACrawlThatAwaitsAcrossHostsLosesNoPageAndKeepsEachGate(t *testing.T) {
	type page struct {
		host  int
		takes time.Duration
		links []page
	}
	const hosts = 3
	var draw func(random *rand.Rand, depth int) page
	draw = func(random *rand.Rand, depth int) page {
		p := page{host: random.IntN(hosts), takes: time.Duration(1+random.IntN(50)) * time.Millisecond}
		for range random.IntN(4) * min(depth, 1) {
			p.links = append(p.links, draw(random, depth-1))
		}
		return p
	}
	for seed := range uint64(300) {
		onRig(t, func(t *testing.T, r *rig) {
			slots := 1 + int(seed%2)
			keys := r.PerKey("host", eachKey(func() *policy.Gate { return policy.NewGate(int64(slots), 0) }))
			var loads [hosts]workload
			var visitAll func(ctx context.Context, pages []page) error
			visitAll = func(ctx context.Context, pages []page) (err error) {
				var futures []*scheduler.Future[int]
				for _, p := range pages {
					futures = append(futures, submitBody(ctx, keys.For(strconv.Itoa(p.host)), func(ctx context.Context) error {
						load := &loads[p.host]
						load.add(1)
						time.Sleep(p.takes)
						load.add(-1)
						failure := visitAll(ctx, p.links)
						load.add(1)
						time.Sleep(p.takes)
						load.add(-1)
						return failure
					}))
				}
				for _, result := range scheduler.AwaitAll(ctx, futures) {
					err = errors.Join(err, result.Err)
				}
				return err
			}
			random := rand.New(rand.NewPCG(seed, 0))
			require.NoError(t, visitAll(r.timeout(time.Hour), []page{draw(random, 4), draw(random, 4), draw(random, 3)}), "seed %d", seed)
			for host := range loads {
				require.LessOrEqual(t, loads[host].most, slots, "seed %d", seed)
			}
		})
	}
}
