// What kernels do with the status block: report faults, share them between replicas, vote, and add
// up the metric totals. status_block.h explains the layout and the vote.

// Records a fault, unless one that comes before it is recorded, now or later.
OAR_INLINE void report_fault(oar_status_block *status, uint64_t site, uint64_t position,
                             double value) {
  if (oar_has_failed_before(status, site, position)) return;
  *(volatile uint64_t *)&status->failed_iteration = oar_site_iteration(site);
  uint64_t key = oar_fault_key(site, position);
  uint64_t bits = BITS_OF_DOUBLE(value);
#pragma unroll 1
  for (int k = 0; k < OAR_FAULT_WORDS; k++) {
    ATOMIC_MIN(status->fault + k, key | (uint8_t)(bits >> OAR_FAULT_VALUE_BITS * k));
  }
}

// ---- Around an all-reduce. One thread calls each of these, on the side stream. ------------------

// Returns the failure flag of the all-reduce at a site. It goes into the bucket's last element,
// which after the all-reduce counts the replicas that have failed.
//
// The main stream runs ahead, so a later op's fault may be recorded already. That must not count:
// the all-reduce would then report a fault of its own, whose lower index would hide the real one.
OAR_INLINE bool failure_flag(const oar_status_block *status, uint64_t site) {
  return oar_has_failed_before(status, site, 0);
}

// Fails this replica's step if any replica's has failed.
OAR_INLINE void report_peer_fault(oar_status_block *status, uint64_t site, bool any_failed) {
  if (any_failed) report_fault(status, site, 0, 0);
}

// Comes before the all-reduce of a round of the vote.
OAR_INLINE void cast_vote(oar_vote *vote) {
  vote->tokens = *vote->abandoned ? 0 : oar_vote_token(vote->round);
}

// Comes after the all-reduce of a round of the vote.
OAR_INLINE void count_votes(oar_vote *vote) {
  if (vote->tokens != vote->voters * oar_vote_token(vote->round++)) *vote->abandoned = true;
}

// ---- At the end of a step. One thread calls each of these, after every op that can fail. --------

// Counts the step and returns true if it has succeeded. Otherwise stops the steps queued behind it.
OAR_INLINE bool count_step(oar_status_block *status) {
  status->stopped = oar_status_has_fault(status);
  status->steps += status->stopped ? 0 : 1;
  return !status->stopped;
}

// Adds one of the step's results to its metric total.
OAR_INLINE void add_to_total(oar_status_block *status, int result, double value) {
  double *totals = (double *)(status + 1);
  totals[result] += (result < status->mean_count ? status->weight : 1) * value;
}
