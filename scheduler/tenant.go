package scheduler

// Tenant says whose job it is. The tenants of one target share whatever its jobs wait for, in proportion to their
// [Weight], be the target an endpoint, a key, a [Pool] or a [Movable]. Any name will do, even "", and the jobs that
// have no Tenant count together as one more. A tenant has no policies: its jobs are charged and paused as any others are.
//
// Against its siblings, each target above has the weights of the tenants that wait below it, added up. So tenants at
// different targets share a limit above them by weight too, and one that waits at two targets counts at each.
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

// joinTenantLocked takes a job that is pinned at its target to its tenant's key. The target stays its site.
func (j *job) joinTenantLocked() {
	o := j.options
	o.site = j.node
	o.OfTenant = true
	j.node = j.node.bareKeyLocked(tenantsName, o.tenant)
	j.node.pins++
	j.node.parent.pins++
}

// unpinTenantLocked takes back the pins of joinTenantLocked. The set is dropped with its last key.
func (j *job) unpinTenantLocked() {
	j.node.parent.pins--
	j.node.pins--
	if j.node.pins == 0 {
		j.node.planEvictionLocked()
	}
}

// tenantPath yields the key of the job's tenant and the set of that key, or nothing if it has no tenant. These count
// the job, besides the nodes on the path from its site.
func (j *job) tenantPath(yield func(*node) bool) {
	if j.atTenant() && yield(j.node) {
		yield(j.node.parent)
	}
}
