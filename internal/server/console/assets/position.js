// Keeps the block that is being read where it is on the screen, while the blocks before it in its reply run.

// places has where each block of a reply was, measured from the top of the page.
let places = [];
// offset is how far the page's contents are moved by hand, since scrolling stops at the top and goes by whole pixels.
let offset = 0;

function placeOf(block) {
  const box = block.getBoundingClientRect();
  return { block, top: box.top + scrollY, bottom: box.bottom + scrollY };
}

function setOffset(pixels) {
  offset = pixels;
  document.querySelector("main").style.top = `${pixels}px`;
}

// The page never gets shorter, or the browser would scroll it back.
const keepHeight = (pixels) => (document.body.style.minHeight = `${Math.max(pixels, document.body.offsetHeight)}px`);

// The first block in view that awaits a decision, or else the one that fills most of the screen.
function beingRead() {
  const heightInView = (place) => Math.min(place.bottom, scrollY + innerHeight) - Math.max(place.top, scrollY);
  const inView = places.filter((place) => place.block.isConnected && heightInView(place) > 0);
  return inView.find((place) => place.block.dataset.status === "pending") ?? inView.sort((a, b) => heightInView(b) - heightInView(a))[0];
}

// holdStill makes up for whatever has moved that block since the last call.
export function holdStill() {
  const was = beingRead();
  const shift = was ? placeOf(was.block).top - was.top : 0;
  if (Math.abs(shift) > 0.1) {
    const wanted = scrollY + shift - offset;
    keepHeight(wanted + innerHeight);
    scrollTo(scrollX, wanted);
    setOffset(scrollY - wanted);
  }
  places = [...document.querySelectorAll(".steps ~ .block")].map(placeOf);
  if (places.length > 0) keepHeight(0);
}

// An image changes the layout when it arrives, which is after the page has changed.
const observer = new ResizeObserver(holdStill);

document.addEventListener("pageenter", () => {
  [places, offset] = [[], 0];
  document.body.style.minHeight = "";
  observer.disconnect();
  observer.observe(document.querySelector("main"));
});
