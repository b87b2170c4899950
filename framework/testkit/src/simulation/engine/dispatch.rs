//! Hands each message from the controller, and each event that is due, to the code for it.

use super::state::{Engine, Event};
use crate::{
    error::Result,
    simulation::{actors::Task, connection::Message},
};

impl Engine {
    pub fn receive(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Request(request, client) => self.accept(&request, client),
            Message::Read { stream, position } => {
                self.record_progress(stream, position);
                Ok(())
            }
            Message::Visit(visit) => {
                visit(&mut self.world)?;
                self.announce_changes()
            }
        }
    }

    /// Handles the first event of the agenda, if it is due. Returns whether there was one.
    pub fn handle_due_event(&mut self) -> Result<bool> {
        let first = self.agenda.first_entry();
        let Some(first) = first.filter(|it| it.key().0 <= self.world.elapsed()) else {
            return Ok(false);
        };
        match first.remove() {
            Event::Serve(call) => self.serve(call)?,
            Event::Respond(client, Some(response)) => drop(client.send(response)),
            Event::Respond(client, None) => drop(client),
            Event::StartWatch(stream) => self.start_stream(stream),
            Event::Deliver(stream) => self.deliver(stream),
            Event::Bookmark(stream) => self.send_bookmark(stream),
            Event::EndWatch(stream) => drop(self.streams.remove(&stream)),
            Event::Act(task) => self.act(task)?,
            Event::Remind(task) => self.make_due(task),
        }
        Ok(true)
    }

    fn act(&mut self, task: Task) -> Result<()> {
        self.due_tasks.remove(&task);
        let reminder = task.run(&mut self.world.server)?;
        self.world.record_changes(task.actor(), "");
        self.agenda
            .retain(|_, event| !matches!(event, Event::Remind(it) if *it == task));
        if let Some(delay) = reminder {
            self.after(delay, Event::Remind(task));
        }
        self.announce_changes()
    }
}
