// Follow a growing reply only while the reader is at the end of the thread.
{
  const scroller = document.getElementById("scroller");
  const jump = document.getElementById("to-end");
  const fromEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  const firstTurn = () => document.querySelector(".turn");
  let following = !location.hash.startsWith("#turn-");
  let lastTop = 0;

  const follow = () => {
    if (following && firstTurn()) scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
    jump.hidden = following || fromEnd() < 200;
  };

  const noteScroll = () => {
    if (fromEnd() < 8) following = true;
    else if (scroller.scrollTop < lastTop) following = false;
    else if (scroller.scrollTop > lastTop && fromEnd() < 80) following = true;
    lastTop = scroller.scrollTop;
    jump.hidden = following || fromEnd() < 200;
  };
  scroller.addEventListener("scroll", noteScroll);

  // Browsers hold the view still when turns are added above it, except at the very top.
  let anchor, anchorTop;
  document.addEventListener("htmx:before:swap", () => {
    noteScroll();
    anchor = firstTurn();
    anchorTop = anchor?.getBoundingClientRect().top;
  });
  document.addEventListener("htmx:after:swap", () => {
    if (anchor?.isConnected && anchor !== firstTurn()) {
      scroller.scrollTop += anchor.getBoundingClientRect().top - anchorTop;
    }
    follow();
  });

  const toEnd = () => {
    following = true;
    follow();
  };
  jump.addEventListener("click", toEnd);
  document.addEventListener("follow-the-end", toEnd);
  new ResizeObserver(follow).observe(scroller);
  if (!following) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  follow();
}
