//! Picks victims one by one from a knock-out tournament, replaying only the matches a pick affects.
//!
//! A group's size plays no part in a match between two of its members. So the draw keeps each
//! group together in one subtree, coarsest grouping outermost, and a pick that shrinks a group
//! replays only the matches above that subtree. A group that straddles coarser groups has a subtree
//! in each.
//!
//! Unlike a sort, a tournament is safe with [`Column::Draw`], which has cycles: a candidate that
//! beats every other always wins, and otherwise the draw decides, which depends on the candidates
//! but not on their order. Those groups are the innermost subtrees, so each is ordered by the later
//! rules, and among their heads the smallest UID wins.

use super::column::Column;

/// The deciding rule when no rule tells two candidates apart.
const BY_UID: &str = "uid";
/// The deciding rule when no candidate stays.
const ALL_GO: &str = "all";

/// Columns, each with the name of its rule.
pub(super) type Columns = Vec<(&'static str, Column)>;

/// The first `count` candidates to go, as indices into `by_uid`'s original order, each with the rule
/// that separated it, when it was picked, from the candidate that would go next after them all.
pub(super) fn pick(
    mut columns: Columns,
    by_uid: &[usize],
    count: usize,
) -> Vec<(usize, &'static str)> {
    for (_, column) in &mut columns {
        column.reorder(by_uid);
    }
    let mut tournament = Tournament::new(columns, by_uid.len());
    let picks: Vec<usize> = (0..count).map_while(|_| tournament.pop()).collect();
    let survivor = tournament.winner();
    let mut columns = tournament.columns;
    let mut victims = Vec::with_capacity(picks.len());
    for &victim in picks.iter().rev() {
        for (_, column) in &mut columns {
            column.resize(victim, 1);
        }
        let rule = survivor.map_or(ALL_GO, |kept| deciding_rule(&columns, victim, kept));
        victims.push((by_uid[victim], rule));
    }
    victims.reverse();
    victims
}

fn deciding_rule(columns: &Columns, a: usize, b: usize) -> &'static str {
    match columns.iter().find(|(_, step)| step.compare(a, b).is_ne()) {
        Some((_, Column::Draw(_))) | None => BY_UID,
        Some((rule, _)) => rule,
    }
}

#[derive(Clone, Copy)]
struct Node {
    winner: Option<u32>,
    parent: Option<u32>,
    sides: [u32; 2],
}

/// One way of grouping the candidates, and the subtrees that make up each group.
struct Grouping {
    groups: Vec<u32>,
    /// Empty for a grouping whose sizes play no part.
    subtrees: Vec<Vec<u32>>,
}

struct Tournament {
    columns: Columns,
    groupings: Vec<Grouping>,
    /// Candidate `i` is node `i`. Matches follow, and the last node is the root.
    nodes: Vec<Node>,
}

impl Tournament {
    fn new(columns: Columns, candidates: usize) -> Self {
        let mut groupings = Vec::new();
        let mut draws = Vec::new();
        for (_, column) in &columns {
            match column {
                Column::Counted { groups, sizes, .. } => groupings.push(Grouping {
                    groups: groups.clone(),
                    subtrees: vec![Vec::new(); sizes.len()],
                }),
                Column::Draw(groups) => draws.push(Grouping {
                    groups: groups.clone(),
                    subtrees: Vec::new(),
                }),
                Column::Ranks(_) => {}
            }
        }
        groupings.sort_by_key(|grouping| grouping.subtrees.len());
        groupings.extend(draws);

        let mut seats: Vec<u32> = (0..candidates as u32).collect();
        let nodes = seats.iter().map(|&candidate| Node {
            winner: Some(candidate),
            parent: None,
            sides: [candidate; 2],
        });
        let nodes = nodes.collect();
        let groups_of = |seat: u32| groupings.iter().map(move |by| by.groups[seat as usize]);
        seats.sort_by(|&a, &b| groups_of(a).cmp(groups_of(b)));

        let mut tournament = Self {
            columns,
            groupings,
            nodes,
        };
        if !seats.is_empty() {
            tournament.build(&seats, 0);
        }
        tournament
    }

    /// Builds the subtree over `seats`, which agree in the first `settled` groupings.
    fn build(&mut self, seats: &[u32], settled: usize) -> u32 {
        let first = seats[0] as usize;
        let last = seats[seats.len() - 1] as usize;
        let agreed = self
            .groupings
            .iter()
            .take_while(|by| by.groups[first] == by.groups[last])
            .count();
        let root = if let [only] = seats {
            *only
        } else {
            let (left, right) = seats.split_at(self.middle(seats, agreed));
            let sides = [self.build(left, agreed), self.build(right, agreed)];
            let root = self.nodes.len() as u32;
            for side in sides {
                self.nodes[side as usize].parent = Some(root);
            }
            self.nodes.push(Node {
                winner: self.play(sides),
                parent: None,
                sides,
            });
            root
        };
        for by in &mut self.groupings[settled..agreed] {
            if let Some(subtrees) = by.subtrees.get_mut(by.groups[first] as usize) {
                subtrees.push(root);
            }
        }
        root
    }

    /// The boundary between two groups that is nearest to the middle, which keeps the tree shallow.
    fn middle(&self, seats: &[u32], grouping: usize) -> usize {
        let half = seats.len() / 2;
        let Some(Grouping { groups, .. }) = self.groupings.get(grouping) else {
            return half;
        };
        let group = groups[seats[half] as usize];
        let start = seats.partition_point(|&seat| groups[seat as usize] < group);
        let end = seats.partition_point(|&seat| groups[seat as usize] <= group);
        if start >= seats.len() - end {
            start
        } else {
            end
        }
    }

    fn play(&self, sides: [u32; 2]) -> Option<u32> {
        match sides.map(|side| self.nodes[side as usize].winner) {
            [Some(a), Some(b)] => {
                let order = self
                    .columns
                    .iter()
                    .map(|(_, column)| column.compare(a as usize, b as usize))
                    .find(|order| order.is_ne())
                    .unwrap_or(a.cmp(&b));
                Some(if order.is_lt() { a } else { b })
            }
            [a, b] => a.or(b),
        }
    }

    fn winner(&self) -> Option<usize> {
        Some(self.nodes.last()?.winner? as usize)
    }

    fn pop(&mut self) -> Option<usize> {
        let victim = self.winner()?;
        for (_, column) in &mut self.columns {
            column.resize(victim, -1);
        }
        // The victim won every subtree it is in, and replaying its own matches covers those.
        let elsewhere: Vec<u32> = self
            .groupings
            .iter()
            .filter_map(|by| by.subtrees.get(by.groups[victim] as usize))
            .flatten()
            .copied()
            .filter(|&root| {
                let winner = self.nodes[root as usize].winner;
                winner.is_some_and(|winner| winner as usize != victim)
            })
            .collect();
        self.nodes[victim].winner = None;
        self.replay_above(victim as u32);
        for root in elsewhere {
            self.replay_above(root);
        }
        Some(victim)
    }

    fn replay_above(&mut self, mut node: u32) {
        while let Some(parent) = self.nodes[node as usize].parent {
            self.nodes[parent as usize].winner = self.play(self.nodes[parent as usize].sides);
            node = parent;
        }
    }
}
