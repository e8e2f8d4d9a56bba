package track

// Trade swaps all that two learners have learned, and the requests that they follow. Each keeps its settings.
func (l *Learner) Trade(other *Learner) {
	*l, *other = *other, *l
	l.Documented, other.Documented = other.Documented, l.Documented
	l.Share, other.Share = other.Share, l.Share
	l.Reserves, other.Reserves = other.Reserves, l.Reserves
	l.InFleet, other.InFleet = other.InFleet, l.InFleet
	l.Peers, other.Peers = other.Peers, l.Peers
}
