package scheduler

// Tenant says whose job it is. The tenants of one target share whatever its jobs wait for, in proportion to their
// [Weight]. The target may be an endpoint, a key, a [Pool] or a [Movable]. Any name will do, even "", and the jobs that
// have no Tenant count together as one more. A tenant has no policies: its jobs are charged and paused as any others are.
//
// Tenants at different targets share a limit above them by weight too, because a target's weight is the sum of those of
// its waiting tenants. An endpoint with tenants of weights 3 and 1 thus gets twice as much as one with a tenant of weight 2.
// A tenant that waits at two targets counts at each.
//
// Once a window has run out, part of the next is kept for each tenant that is still active, so that one with few jobs
// at a time gets its share too. What it leaves unused goes to the others before the window ends.
//
// [Stats] lists a target's tenants as the keys of a set named "(tenants)". A tenant is forgotten when it is idle.
func Tenant(name string) JobOption { return JobOption{kind: optTenant, name: name} }

// tenantsName is what statistics call the set of a target's tenants.
const tenantsName = "(tenants)"

// atTenant reports whether the job's node is its tenant's key. That is so once a job with a Tenant has been accepted.
func (j *job) atTenant() bool { return j.options != nil && j.options.OfTenant }

// targetLocked returns the node of the target that the job was submitted or moved to.
func (j *job) targetLocked() *node {
	if j.atTenant() {
		return j.node.parent.parent
	}
	return j.node
}

// joinTenantLocked makes a job wait at its tenant's key, below its target, where it is still charged (see siteLocked). It pins
// the key and its set, so that they are not dropped as idle. The target must be pinned already.
func (j *job) joinTenantLocked() {
	o := j.options
	o.site = j.node
	o.OfTenant = true
	j.node = j.node.bareKeyLocked(tenantsName, o.tenant)
	j.node.pins++
	j.node.parent.pins++
}

// leaveTenantLocked takes back the pins of joinTenantLocked. The set is dropped with its last key.
func (j *job) leaveTenantLocked() {
	j.node.parent.pins--
	j.node.pins--
	if j.node.pins == 0 {
		j.node.planEvictionLocked()
	}
}

// tenantPath yields the key of the job's tenant and the set of that key, or nothing if it has no tenant. Their
// statistics count the job, as do those of the nodes from its site up.
func (j *job) tenantPath(yield func(*node) bool) {
	if j.atTenant() && yield(j.node) {
		yield(j.node.parent)
	}
}
