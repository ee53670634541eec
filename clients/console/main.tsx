import '@fontsource-variable/inter/wght.css';
import '@fontsource-variable/jetbrains-mono/wght.css';
import './styles/base.css';
import './styles/controls.css';
import './styles/layout.css';
import './styles/audit.css';
import './styles/pages.css';
import './styles/sandboxes.css';
import './styles/tasks.css';
import './styles/access.css';
import { createRoot } from 'react-dom/client';
import { acceptCallback, acceptLink } from './lib/sign-in.ts';
import { App } from './shell/app.tsx';

void acceptCallback();
void acceptLink();
// A new link, pasted into an open tab, differs only in its fragment and loads nothing.
addEventListener('hashchange', () => void acceptLink());
createRoot(document.getElementById('root') as HTMLElement).render(<App />);
