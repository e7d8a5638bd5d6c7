//! A request for which this turn of the loop has no time.

use highwater_admission::queue::Priority;
use highwater_admission::worker::Delay;
use highwater_http::HeadScanner;

use super::{Http1, Next};

impl Http1<'_> {
    /// Answers the input once its turn has come. `None` if the client has left by then.
    pub(super) async fn answer_queued(&mut self) -> Option<Next> {
        let context = self.socket.context.clone();
        self.socket.input.shrink();
        let ticket = context.requests.push(self.priority());
        // The client asks for nothing more until it has its response, so leaving its connection
        // unread would shed nothing.
        ticket.keep_reading(true);
        match ticket.wait().await {
            Delay::Short | Delay::OverTarget => Some(self.answer_ready()),
            Delay::Late => self.answer_unless_left(),
            // A refusal would cost about as much as most answers. The close is what lowers the load.
            Delay::Overdue => context.requests.run_overdue(&ticket, || {
                self.socket.close_after_next_response();
                (self.answer_unless_left(), 1)
            }),
        }
    }

    fn answer_unless_left(&mut self) -> Option<Next> {
        if !self.socket.peer_has_given_up() {
            return Some(self.answer_ready());
        }
        self.socket.context.record_client_left();
        None
    }

    fn priority(&self) -> Priority {
        let context = &self.socket.context;
        let (service, index) = (
            context.service.borrow(),
            &mut context.field_index.borrow_mut(),
        );
        let (input, limits) = (&self.socket.input, &context.limits.get());
        if service.has_priorities()
            && let Ok(Some((request, _))) = HeadScanner::default().request(input, limits, index)
        {
            service.priority(&request, self.socket.peer.client_info(&request, context))
        } else {
            Priority::Normal
        }
    }
}
